"""Sweeps: build, check and time a kernel for each combination of some parameters, and store the times."""
