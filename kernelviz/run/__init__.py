"""A call, which is a program with its arguments, and running it on the simulator or on a GPU."""
