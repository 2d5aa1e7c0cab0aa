"""Read CUDA text without compiling it: its kernels, its launch shapes and its host code."""
