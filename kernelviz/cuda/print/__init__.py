"""Print lowered functions as CUDA text."""
