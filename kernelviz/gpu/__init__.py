"""A real GPU, through CuPy: launching and timing."""
