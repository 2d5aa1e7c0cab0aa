"""The arithmetic of PTX's instructions, as functions of NumPy arrays with one element for each thread."""
