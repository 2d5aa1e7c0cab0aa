"""What a widget needs from Jupyter: cells, comms, outputs and background threads."""
