"""A `Detector` for any clips, and `fit`, which cuts long recordings into windows for one."""

from firstshot.detector.detector import Detector
from firstshot.detector.recordings import fit

Model = Detector  # the manual's name for one that `fit` has made

__all__ = ["Detector", "Model", "fit"]
