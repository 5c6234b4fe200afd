"""Internal: the detectors. Each module is named after its `model.detector`, and defines `NETWORK_CLASS`."""
