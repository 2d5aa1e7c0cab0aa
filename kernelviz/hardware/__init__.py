"""What NVIDIA GPUs allow, and the rules that a warp follows."""
