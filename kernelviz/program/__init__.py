"""A kernel as a value: built from a schedule, traced from a script, or read from CUDA source."""
