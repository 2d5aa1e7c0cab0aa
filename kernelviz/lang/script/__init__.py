"""Kernels written as Python functions. Tracing runs their statements one by one, and each emits IR."""
