"""Native code on the CPU: loading it, the threads that run it, and the results that it returns."""
