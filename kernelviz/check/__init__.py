"""Compare the results of a run with a reference."""
