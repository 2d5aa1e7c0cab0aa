"""Scheduling primitives: pure rewrites of a plan, each with its legality check."""
