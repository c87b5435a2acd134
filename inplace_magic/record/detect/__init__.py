"""One detector for each way to go wrong. Each takes the run, and subscribes to its events."""

from .lost import LostWrites
from .objections import Objections
from .rebound import Rebindings
from .refusals import Refusals
from .sharing import Sharing
from .silent import SilentChanges
from .stale import StaleSaves

DETECTORS = (
    StaleSaves,
    SilentChanges,
    Refusals,
    Sharing,
    LostWrites,
    Rebindings,
    Objections,
)
