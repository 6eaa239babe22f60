"""The loop IR as C: one printer, with a dialect for CUDA and one for OpenCL."""
