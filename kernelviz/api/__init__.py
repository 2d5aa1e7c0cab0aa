"""The public classes and functions that make and run kernels. They check arguments, and leave the work to others."""
