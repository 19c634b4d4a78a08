"""Our own detectors, which need no gradient training."""
