"""The parts of benchmarks/gpu.py. Each `run` prints its report, and returns its problems."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))  # for the corpus
