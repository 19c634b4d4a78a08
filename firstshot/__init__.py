"""First-shot anomalous sound detection for DCASE Task 2."""

__version__ = "0.4.0"
