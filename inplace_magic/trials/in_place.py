"""Runs chosen calls in place, to prove and measure advice."""

from __future__ import annotations

import sys
from collections import Counter
from types import FrameType
from typing import Any

from torch.overrides import TorchFunctionMode

from ..facts import CallKey
from ..record.program.user_code import is_user_frame
from ..record.state.elementwise import family, in_place_form
from ..record.state.ops import Args, Kwargs


class InPlaceMode(TorchFunctionMode):
    """Runs the chosen calls in place. With none chosen, it costs the same, for a fair baseline."""

    def __init__(self, chosen: frozenset[CallKey]) -> None:
        super().__init__()
        self._chosen = chosen
        self._counts: Counter[tuple[str, int, str]] = Counter()
        self.changed = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if name := family(getattr(func, "__name__", "")):
            frame: FrameType | None = sys._getframe(1)
            while frame is not None and not is_user_frame(frame):
                frame = frame.f_back
            if frame is not None:
                line = frame.f_code.co_filename, frame.f_lineno, name
                self._counts[line] += 1
                form = in_place_form(func, name, kwargs)
                if form and CallKey(*line, self._counts[line]) in self._chosen:
                    func, kwargs = form
                    self.changed += 1
        return func(*args, **kwargs)
