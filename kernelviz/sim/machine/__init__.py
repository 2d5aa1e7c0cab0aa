"""The simulated GPU: its memory, the ordering of accesses, and the findings."""
