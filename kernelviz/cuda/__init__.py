"""CUDA text: printing it, reading its launch shape, and compiling it with NVRTC."""
