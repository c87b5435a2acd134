"""See what PyTorch's in-place operations do, and find the line that broke a gradient."""

from typing import Any

from .model import Advice, Change, Finding, Fix, Location, Step, TensorState
from .trace import Trace, last_trace, watch

__all__ = [
    "Advice",
    "Change",
    "Finding",
    "Fix",
    "Location",
    "Step",
    "TensorState",
    "Trace",
    "last_trace",
    "watch",
]


# The magic is imported on demand, so that scripts do not pay for importing IPython.
def load_ipython_extension(shell: Any) -> None:
    from .magic import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .magic import unload

    unload(shell)
