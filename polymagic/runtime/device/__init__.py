"""Devices that run kernels: one interface, with CUDA and OpenCL behind it."""
