"""The loop IR as LLVM IR, for the CPU and for GPU kernels, and the back end that makes machine code of it."""
