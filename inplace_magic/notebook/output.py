"""What the magic shows in the shell: the view, progress, and errors like a plain cell's."""

from __future__ import annotations

import contextlib
import html
import os
import shutil
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from IPython.display import display

from ..findings.report import Recording
from ..findings.wording import printable
from ..model import Finding
from ..record.program.tracebacks import below_our_frames, hide_our_frames
from ..trace import STRICT_VARIABLE, Trace
from ..view.text import whole

# A kernel that is killed cannot take its progress line back, so the browser lets it lapse.
_LAPSING_LINE = """\
<style>@keyframes autograd-watch-lapse {{ to {{ visibility: hidden }} }}
@keyframes autograd-watch-show {{ to {{ visibility: visible }} }}</style>
<div style="display: grid; font-family: monospace">
<span style="grid-area: 1/1; animation: autograd-watch-lapse 0s {seconds}s forwards">{text}</span>
<span style="grid-area: 1/1; visibility: hidden; animation: autograd-watch-show 0s {seconds}s forwards"
>No word from the kernel for a while: it is in one long call, or it was stopped.</span></div>"""
_ALARM_LINE = """\
<div style="font-family: monospace; border-left: 3px solid #d32f2f; padding-left: 6px">{text}</div>"""
LAPSE_SECONDS = 8
MAX_ALARMS = 3


def has_frontend(shell: Any) -> bool:
    return getattr(shell, "kernel", None) is not None


def show(shell: Any, trace: Trace, view: str) -> None:
    try:
        if view == "text" or (view == "auto" and not has_frontend(shell)):
            print(whole(trace._report, sys.stdout))
        elif view == "widget":
            display(trace.widget)
        elif view != "none":
            display(trace._bundle(linked=view == "auto"), raw=True)
    except Exception:  # the cell's own result or error must still come through
        if os.environ.get(STRICT_VARIABLE):
            raise
        print(
            f"inplace_magic could not draw this trace:\n{traceback.format_exc()}", file=sys.stderr
        )


class Progress:
    """One line that rewrites itself, below what has been found so far. It is gone at the end."""

    def __init__(self, shell: Any, enabled: bool) -> None:
        self._in_notebook = has_frontend(shell)
        self.enabled = enabled
        # Taken now, or a `%%capture` in the cell would catch the line as the user's output.
        self._publisher, self._stream = shell.display_pub, sys.stderr
        self._display_id = uuid.uuid4().hex
        self._width = 0
        self._text = ""
        self._alarms: list[str] = []

    def show(self, text: str) -> None:
        if not self.enabled:
            return
        if self._in_notebook:
            self._show_in_notebook(text)
        else:
            self._show_in_terminal(text)
        self._text = text

    def _show_in_terminal(self, text: str) -> None:
        room = shutil.get_terminal_size().columns - 1
        row = printable(" ".join([*self._alarms[:1], text]))[:room]
        print("\r" + row.ljust(self._width), end="", file=self._stream, flush=True)
        self._width = len(row)

    def _show_in_notebook(self, text: str) -> None:
        alarms = self._alarms[:MAX_ALARMS]
        if more := len(self._alarms) - len(alarms):
            alarms.append(f"and {more} more")
        rows = "".join(_ALARM_LINE.format(text=html.escape(alarm)) for alarm in alarms)
        rows += _LAPSING_LINE.format(text=html.escape(text), seconds=LAPSE_SECONDS)
        self._publish({"text/plain": "\n".join([*alarms, text]), "text/html": rows})

    def add_alarm(self, finding: Finding, recording: Recording) -> None:
        """Show an error or a warning from now on, or from when the run has become a long one."""
        self._alarms.append(f"{finding.severity} [{finding.kind}]: {finding.headline}")
        if self._text:
            self.show(self._text)

    def _publish(self, bundle: dict[str, str]) -> None:
        transient = {"display_id": self._display_id}
        self._publisher.publish(bundle, transient=transient, update=bool(self._text))

    def clear(self) -> None:
        if self._text and self._in_notebook:
            self._publish({"text/html": "", "text/plain": ""})
        elif self._width:
            print("\r" + " " * self._width + "\r", end="", file=self._stream, flush=True)


def _replace_showtraceback(shell: Any, showtraceback: Callable[..., Any]) -> Callable[[], None]:
    """Gives the function that undoes it."""
    own = vars(shell).get("showtraceback")
    shell.showtraceback = showtraceback

    def restore() -> None:
        if vars(shell).get("showtraceback") is showtraceback:
            del shell.showtraceback
            if own is not None:
                shell.showtraceback = own

    return restore


@contextlib.contextmanager
def plain_tracebacks(shell: Any) -> Iterator[None]:
    """While entered, leave our frames out of the shell's tracebacks.

    For errors that the shell shows while we watch: under `on`, or below `%%capture`.
    """
    usual = shell.showtraceback

    def showtraceback(*args: Any, **kwargs: Any) -> Any:
        if error := sys.exception():
            hide_our_frames(error)
        return usual(*args, **kwargs)

    restore = _replace_showtraceback(shell, showtraceback)
    try:
        yield
    finally:
        restore()


def show_as_plain_error(shell: Any, error: BaseException) -> None:
    """When the shell comes to show `error`, leave out the frames that lead to the magic."""
    usual = shell.showtraceback
    # Holding the exception itself would keep the user's frames alive.
    identity, is_syntax = id(error), error.__traceback__ is None

    def showtraceback(*args: Any, **kwargs: Any) -> Any:
        restore()
        current = sys.exc_info()[1]
        if current is None or id(current) != identity or current.__traceback__ is None:
            return usual(*args, **kwargs)
        first = current.__traceback__  # the shell's own, which it skips
        first.tb_next = below_our_frames(first)
        hide_our_frames(current)
        if is_syntax:
            return shell.showsyntaxerror()
        return usual((type(current), current, first), *args[1:], **kwargs)

    restore = _replace_showtraceback(shell, showtraceback)
