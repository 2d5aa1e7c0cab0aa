"""Kernels written as Python functions. Their statements are run one by one, and each leaves IR behind."""
