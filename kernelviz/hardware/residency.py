from kernelviz.hardware.occupancy import Residency, residency  # noqa: F401
