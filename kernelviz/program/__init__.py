"""A kernel's code without its arguments: built from a schedule, traced from a script, or read from CUDA source."""
