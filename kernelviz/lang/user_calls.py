"""Moved to `script.device_functions`."""

from kernelviz.lang.script.device_functions import CudaFunction as CudaFunction
