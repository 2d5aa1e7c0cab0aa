"""Lowering: from a plan to functions that can be printed and simulated.

`function.build_function` makes one function of each launched stage, and `passes` lists the rewrites that follow.
A guard is a condition that skips the iterations past the end of a loop or a tensor.
"""
