"""Compile CUDA text with NVRTC."""
