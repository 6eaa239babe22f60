"""Code generation: one lowering of the loop IR to LLVM, a description of each target, and CUDA C."""
