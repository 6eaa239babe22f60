"""The runtime: arguments, threads, devices, and the running of one call."""
