"""One detector for each way to go wrong. Each takes the run, and subscribes to its events."""

from .collectives import Collectives
from .cuts import Cuts
from .lost import LostWrites
from .objections import Objections
from .rebound import Rebindings
from .refusals import Refusals
from .sharing import Sharing
from .silent import SilentChanges
from .stale import StaleSaves
from .written_inputs import WrittenInputs

DETECTORS = (
    StaleSaves,
    SilentChanges,
    Refusals,
    Cuts,
    Collectives,
    Sharing,
    LostWrites,
    Rebindings,
    WrittenInputs,
    Objections,
)
