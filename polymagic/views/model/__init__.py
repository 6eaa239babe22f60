"""What the views show, worked out from a program's plan: iterations, threads, accesses and the selection."""
