"""Sweeps over knobs, and the times that they store."""
