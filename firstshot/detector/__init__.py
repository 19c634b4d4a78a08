"""A detector for your own recordings: `fit` it on normal ones, and let the `Model` detect."""

from firstshot.detector.fitting import fit
from firstshot.detector.model import Finding, Model

__all__ = ["Finding", "Model", "fit"]
