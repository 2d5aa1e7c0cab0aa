"""CUDA text: `print` writes it, `read` inspects it without a compiler, and `compile` passes it to NVRTC."""
