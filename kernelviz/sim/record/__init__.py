"""Recorders, which listen to the machine's events and keep counters and logs."""
