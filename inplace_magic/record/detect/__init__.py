"""One detector for each way to go wrong. Each takes the run, and subscribes to its events."""

from .rebound import Rebindings

DETECTORS = (Rebindings,)
