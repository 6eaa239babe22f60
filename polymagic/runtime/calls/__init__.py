"""The running of one call, on the CPU or with a device, and the fast paths that repeat it."""
