"""Correct, race-free CUDA kernels, each with a NumPy reference."""

from . import arithmetic, arrays, collectives, idioms, language
from .case import CASES, Case

__all__ = ["CASES", "Case", "arithmetic", "arrays", "collectives", "idioms", "language"]
