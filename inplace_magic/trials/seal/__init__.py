"""Keeps a trial from changing anything outside its own process.

NOTE [The seal]
A trial runs the user's code again, which may save a checkpoint or call a server. It must see the
files as they were before the user's own run, and change none. `journal.py` keeps each file just
before that run changes it. In the trial there are then three layers, each for what the one before
cannot do:

1. `diversion.py` sends Python's file functions, and torch's native writers, to an `overlay.py`: the
   kept files under a scratch folder of the trial's own changes. The code goes on as usual.
   Likewise `replay.py` gives it the output of the programs that `programs.py` saw the run start.
2. `effects.py` ends the trial at any other effect that Python can see, such as using the network.
3. `landlock.py` has Linux refuse what native code would change. It does not cover what was open
   already, so `inherited.py` first parts a fork from its parent's descriptors and shared memory.
"""

from .effects import RefusedEffect, RefusedError, at_failing_line, refusal_in
from .inherited import Inherited
from .journal import Journal, Snapshot
from .landlock import not_covered
from .sealed import Seal, hearing_of_effects

__all__ = [
    "Inherited",
    "Journal",
    "RefusedEffect",
    "RefusedError",
    "Seal",
    "Snapshot",
    "at_failing_line",
    "hearing_of_effects",
    "not_covered",
    "refusal_in",
]
