"""See what PyTorch's in-place operations do, and find the line that broke a gradient.

PYTEST_DONT_REWRITE, or `python -m inplace_magic -m pytest` warns that it came too late to do so.
"""

import sys
from typing import TYPE_CHECKING, Any

from .model import Advice, Change, Finding, Fix, Location, Step, TensorState

# pytest imports this package in every run, and must not get torch with it.
if TYPE_CHECKING or "torch" in sys.modules:
    from .protecting import protect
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
    "protect",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import protecting, trace

    return getattr(protecting if name == "protect" else trace, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# The magic is imported on demand, so that scripts do not pay for importing IPython.
def load_ipython_extension(shell: Any) -> None:
    from .notebook.magic import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .notebook.magic import unload

    unload(shell)
