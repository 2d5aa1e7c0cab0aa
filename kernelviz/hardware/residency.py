from kernelviz.hardware.occupancy import Residency, residency

__all__ = ["Residency", "residency"]
