"""Lowering: from a plan to functions that can be printed and simulated."""
