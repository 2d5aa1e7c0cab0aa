"""The PTX engine: runs what NVRTC makes of any CUDA C++."""
