"""NVIDIA GPUs: their names, limits and rates, and the rules that a warp follows."""
