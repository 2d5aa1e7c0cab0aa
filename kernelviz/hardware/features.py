from kernelviz.hardware.devices import Feature, require_features

__all__ = ["Feature", "require_features"]
