"""`watch()` and `Trace`: record, diagnose, present."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from .findings.diagnose import diagnose
from .findings.ignoring import Ignores, load_ignores
from .findings.report import Recording, Report
from .findings.try_line import suggest
from .findings.wording import printable
from .fix.apply.applying import allow_applying
from .model import Advice, Comparison, Finding, Step
from .options import parse_packages
from .record.limits import Limits
from .record.lookout import Announce
from .record.program.tracebacks import hide_our_frames
from .recorder import Recorder, new_recorder
from .settings import Settings, load_settings
from .source.staging import staged
from .view import export, page, summary, text
from .view.drawing import Drawing, DrawingLimits, draw

if TYPE_CHECKING:
    from .view.widget import TraceWidget

STRICT_VARIABLE = "INPLACE_MAGIC_STRICT"
_last: Trace | None = None


class Trace:
    """What one watched run did. It is filled in when the run ends, and holds only plain data."""

    def __init__(self) -> None:
        self._report = Report(Recording())
        self._drawing_limits = DrawingLimits()

    @property
    def steps(self) -> list[Step]:
        return self._report.recording.steps

    @property
    def findings(self) -> list[Finding]:
        return self._report.findings

    @property
    def ignored(self) -> list[Finding]:
        """The findings that a comment, an option or `pyproject.toml` accepted."""
        return self._report.ignored

    @property
    def complete(self) -> bool:
        """False if any part of the run was not checked. `gaps` says which."""
        return self._report.recording.is_complete

    @property
    def advice(self) -> list[Advice]:
        """Filled in by `%%autograd_watch --advise`."""
        return self._report.advice

    @property
    def comparison(self) -> Comparison | None:
        """Peak memory and time with and without the advised changes."""
        return self._report.comparison

    @property
    def gaps(self) -> list[str]:
        """What was left out, or could not be seen or checked."""
        return summary.gaps(self._report)

    @property
    def widget(self) -> TraceWidget:
        """The viewer as an ipywidget. Its `step` follows every view of this trace, both ways."""
        if self._link.comm is None:  # closed, to make room for later traces
            del self._link
        self._link._fill()
        return self._link

    @cached_property
    def _link(self) -> TraceWidget:
        from .view.widget import TraceWidget  # anywidget is slow to import, and scripts need none

        return TraceWidget(self._report, self._drawing_limits, lambda: self._drawing)

    def check(self) -> None:
        """Raise `AssertionError` if there is an error or a warning. Warn if not `complete`."""
        if self._report.alarms:
            raise AssertionError(text.alarms(self._report))
        if not self.complete:
            reasons = printable(" ".join(summary.unchecked(self._report)))
            warnings.warn(f"The trace is incomplete. {reasons}", RuntimeWarning, stacklevel=2)

    @cached_property
    def _drawing(self) -> Drawing:
        return draw(self._report, self._drawing_limits)

    def to_dot(self) -> str:
        return export.to_dot(self._report, self._drawing_limits)

    def to_svg(self) -> str:
        """Raises `RuntimeError` if Graphviz is missing or runs out of time."""
        if self._drawing.svg is None:
            raise RuntimeError(self._drawing.problem)
        return self._drawing.svg

    def to_html(self) -> str:
        """A whole page with the viewer, which needs no network and no kernel."""
        return page.document(self._report, self._drawing)

    def to_json(self) -> str:
        return export.to_json(self._report)

    def __str__(self) -> str:
        return text.whole(self._report)

    def __repr__(self) -> str:
        return f"<Trace: {len(self.steps)} steps. {printable(summary.summary(self._report))}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return self._bundle(linked=False)

    def _bundle(self, linked: bool) -> dict[str, str]:
        html = page.output(self._report, self._drawing, self._link._link if linked else None)
        return {"text/plain": str(self), "text/html": html}


FORMATS: dict[str, Callable[[Trace], str]] = {
    ".html": Trace.to_html,
    ".svg": Trace.to_svg,
    ".dot": Trace.to_dot,
    ".json": Trace.to_json,
}


def check_report_path(name: str) -> Path:
    """The absolute path for a report, once it is known to be writable.

    Raises `ValueError` now, so that a long run is not lost to a bad path at its end.
    """
    path = Path(name).expanduser().absolute()
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"cannot save {name}: the suffix must be one of {', '.join(FORMATS)}")
    try:
        with contextlib.ExitStack() as cleanup:
            staged(Path(os.path.realpath(path)), b"", cleanup)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise ValueError(f"cannot save {name}: it is not a regular file")
            path.open("a").close()
    except OSError as error:
        raise ValueError(f"cannot save {name}: {error.strerror}") from None
    return path


def save(trace: Trace, path: Path) -> None:
    """Write a report in one step, so that a reader or a kill never meets half of one."""
    data = FORMATS[path.suffix.lower()](trace).encode(errors="backslashreplace")
    target = Path(os.path.realpath(path))  # a link stays a link
    with contextlib.ExitStack() as cleanup:
        staged(target, data, cleanup).replace(target)


@contextlib.contextmanager
def own_faults(recording: Recording) -> Iterator[None]:
    """A fault of ours marks the trace as incomplete. Tests set the variable to make it raise."""
    try:
        yield
    except Exception:
        recording.faults.append(traceback.format_exc())
    if recording.faults and os.environ.get(STRICT_VARIABLE):
        raise AssertionError("inplace_magic failed:\n" + recording.faults[0])


class Session:
    """One recording, for the doors that cannot use a `with` block."""

    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        ignores: Ignores,
        advise: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.trace = Trace()
        self.trace._drawing_limits = DrawingLimits(settings.max_nodes, settings.layout_seconds)
        self._ignores = ignores
        self.error: BaseException | None = None  # what ended the run; set it before `stop`
        self._recorder: Recorder | None = new_recorder(limits, advise, progress)

    def look_out(self, announce: Announce) -> None:
        """Have each error and warning announced as it is found. Call it before `start`."""
        recorder = self._recorder
        assert recorder is not None
        recorder.look_out(lambda is_ended: self._report_of(recorder.so_far(is_ended)), announce)

    def start(self, root: FrameType | None = None) -> None:
        assert self._recorder is not None
        self._recorder.start(root)

    def so_far(self) -> Trace:
        """The trace that an interrupt would give now. The run goes on, and stays watched."""
        if (recorder := self._recorder) is None:
            return self.trace
        trace = Trace()
        trace._drawing_limits = self.trace._drawing_limits
        trace._report = self._report_of(recorder.so_far(as_if_interrupted=True, has_steps=True))
        return trace

    def stop(self) -> Trace:
        global _last
        assert self._recorder is not None
        error, self.error = self.error, None
        recording, self._recorder = self._recorder.stop(error), None
        self.trace._report = Report(recording)
        for stale in ("_link", "_drawing"):  # of the empty trace, if it was shown during the run
            vars(self.trace).pop(stale, None)
        _last = self.trace
        with own_faults(recording):
            if error is not None:
                hide_our_frames(error)
            self.trace._report = self._report_of(recording)
            allow_applying(self.trace._report)
        return self.trace

    def _report_of(self, recording: Recording) -> Report:
        report = Report(recording, diagnose(recording))
        self._ignores.apply(report)
        if report.ignored:  # no card may edit a line that was accepted
            suggest(report.findings, recording)
        return report


class watch:
    """Watch a block of any Python program: `with watch() as trace: ...`.

    `max_steps` statements are kept in full, tensors of up to `max_values` elements keep their
    values, and up to `copy_budget_mb` is spent on copies that catch silent overwrites. One
    that is not given is that of `pyproject.toml`, or else 300, 32 and 64. The packages in `include`
    count as your own code, findings of the kinds in `ignore` are accepted, and `eager` runs compiled
    functions as plain Python. An exception that leaves the block carries the diagnosis as a note.
    """

    def __init__(
        self,
        *,
        max_steps: int | None = None,
        max_values: int | None = None,
        copy_budget_mb: float | None = None,
        include: str | Iterable[str] = (),
        ignore: str | Iterable[str] = (),
        eager: bool = False,
    ) -> None:
        sizes = {"max_steps": max_steps, "max_values": max_values, "copy_budget_mb": copy_budget_mb}
        self._settings = load_settings(sizes)
        self._limits = Limits.of(self._settings, include=parse_packages(include), eager=eager)
        self._ignores = load_ignores(ignore)
        self._sessions: list[Session] = []

    def __enter__(self) -> Trace:
        return self._start(sys._getframe(1))

    def _start(self, root: FrameType) -> Trace:
        session = Session(self._settings, self._limits, self._ignores)
        self._sessions.append(session)
        session.start(root)
        return session.trace

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        session = self._sessions.pop()
        session.error = error
        report = session.stop()._report
        if error is not None and report.alarms:
            error.add_note("\n" + text.alarms(report))


def last_trace() -> Trace | None:
    """The trace of the last watched run in this process, or None."""
    return _last
