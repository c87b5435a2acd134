"""Reads tracebacks, and takes our own frames out of them."""

from __future__ import annotations

from bdb import Bdb
from types import TracebackType

from ...compat.modes import DISPATCHER_CODE
from ...model import Place
from .position import function_name
from .user_code import PACKAGE_DIR, RELAY_NAME, UserCode, location_in

_DEBUGGERS_HOOK = Bdb.trace_dispatch.__code__


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _is_ours(entry: TracebackType) -> bool:
    code = entry.tb_frame.f_code
    return code.co_name == RELAY_NAME or code.co_filename.startswith(PACKAGE_DIR)


def innermost_user_place(traceback: TracebackType | None, user_code: UserCode) -> Place | None:
    for entry in reversed(_entries(traceback)):
        code = entry.tb_frame.f_code
        if not _is_ours(entry) and user_code.has(entry.tb_frame):
            location = location_in(user_code.source(code.co_filename), entry.tb_lineno)
            return Place(location, function=function_name(code))
    return None


def below_our_frames(traceback: TracebackType) -> TracebackType | None:
    """The part from our first frame on, without the frames that called us."""
    return next(filter(_is_ours, _entries(traceback)), None)


def hide_our_frames(error: BaseException) -> None:
    """Leave the traceback that an unwatched run would have, also in chained exceptions."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = _without_our_frames(current.__traceback__)
            pending += [current.__cause__, current.__context__]


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    for entry in _entries(traceback):
        code = entry.tb_frame.f_code
        if code.co_filename.startswith(PACKAGE_DIR) and code.co_name != "__torch_function__":
            if kept and code.co_name.startswith("on_"):
                break  # Ctrl-C landed in our trace function
            codes = [each.tb_frame.f_code for each in kept]
            if _DEBUGGERS_HOOK in codes:  # the prompt of `--break` was left
                del kept[codes.index(_DEBUGGERS_HOOK) :]
                break
        elif not _is_ours(entry):
            kept.append(entry)
        elif code.co_name != RELAY_NAME and kept and kept[-1].tb_frame.f_code is DISPATCHER_CODE:
            del kept[-2:]  # a Python function hands itself to the mode, and is then called again
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    return kept[0] if kept else None
