"""Calls, which are programs with their arguments, and the code that runs them on the simulator or on a GPU."""
