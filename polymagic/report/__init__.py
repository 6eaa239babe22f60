"""Reports on a compiled function that need no timing: its plan, its listings, and a CUDA file."""
