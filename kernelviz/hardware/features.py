from kernelviz.hardware.devices import Feature, require_features  # noqa: F401
