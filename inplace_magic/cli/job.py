"""One watched run of a script, which gets its report however it ends."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from ..compat.debugger import stop_before_write
from ..compat.patches import patched
from ..compat.shutdown import abandon_threads, lasting_threads, wait_for_threads
from ..findings.ignoring import load_ignores
from ..findings.report import Recording
from ..fix.apply.files import rewrite
from ..fix.search import Repairs
from ..model import Finding, Severity
from ..naming import Naming
from ..options import parse_packages
from ..record.limits import Limits
from ..record.program.tracebacks import hide_our_frames
from ..record.program.user_code import is_library_file
from ..settings import load_settings
from ..trace import Session, Trace, own_faults
from .arguments import find_program
from .early_end import EarlyEnd
from .interrupts import Interrupts
from .program import ScriptProgram
from .sigterm import Sigterm
from .terminal import Terminal

TRIAL_RUNS = 30  # by default, trials also get the time of this many of the script's own runs


class Job:
    """A script, with all that watches, stops and reports on it."""

    def __init__(self, options: Namespace) -> None:
        """Raises `ValueError` for a bad argument, before anything is run."""
        if options.apply and not options.fix:
            raise ValueError("--apply needs --fix")
        self._options = options
        self._terminal = Terminal(options.save)
        file, spec = find_program(options)
        self._program = ScriptProgram.at(file, spec)
        near = None if spec else Path(file).parent
        self._settings = settings = load_settings(vars(options), near)
        include = parse_packages(options.include)
        if spec is not None and is_library_file(file):
            include += (spec.name,)  # or no line of the run would be the user's
        limits = Limits.of(
            settings,
            include=include,
            eager=options.eager,
            on_harmful_write=stop_before_write if options.debug else None,
            naming=Naming(has_flags=True),
        )
        ignores = load_ignores(options.ignore, near)
        self._repairs = None
        if options.fix:
            progress = self._terminal.show_progress
            self._repairs = Repairs(
                self._program, settings=settings, limits=limits, progress=progress
            )
        self._session = Session(settings, limits, ignores)
        self._session.look_out(self._on_alarm)
        self._interrupts = Interrupts()
        self._early_end = EarlyEnd(settings.stop_after, options.fix, self._interrupts)
        self._sigterm = Sigterm(self._report_so_far, self._close_trials, self._interrupts)
        self._process, self._started = os.getpid(), time.monotonic()
        self._real_exit = os._exit
        self._finishing = threading.RLock()
        self._is_stopped = self._is_reported = self._fails = False

    def run(self) -> None:
        """Run the script, report, and end as the script did, unless the gate fails."""
        with (
            self._interrupts.installed(),
            self._sigterm.installed(),
            patched(os, "_exit", self._exit),
        ):
            with self._early_end.installed():
                self._session.start()
                ending = self._execute()
                if os.getpid() == self._process:  # and not a child that the script forked
                    ending = self._wait_for_the_rest(ending)
            if os.getpid() == self._process:
                self._finish(ending)
        if self._fails:
            os._exit = self._exit  # an `atexit` hook may call it
            if _is_success(ending):
                sys.exit(1)
        if ending is not None:
            raise ending

    def _execute(self) -> BaseException | None:
        """What ended the script's own code."""
        try:
            self._program.execute()
        except BaseException as error:
            return self._early_end.ending_for(error)
        return self._early_end.ending_for(None)

    def _wait_for_the_rest(self, ending: BaseException | None) -> BaseException | None:
        """Watch on while the threads run that outlive the script's last line."""
        try:
            if lasting_threads() and not self._early_end.has_stopped:
                _show_failure(ending)
                wait_for_threads()
        except BaseException as error:  # from a signal, or from a stop in one of those threads
            ending = ending or error
            if not self._early_end.has_stopped:
                abandon_threads()
        if self._early_end.has_stopped:
            self._early_end.wind_down()
        return ending

    def _exit(self, status: int) -> NoReturn:
        """Stands in for `os._exit`."""
        if os.getpid() == self._process:
            try:
                self._finish(SystemExit(status))
            finally:
                self._real_exit(status or int(self._fails))
        self._real_exit(status)

    def _on_alarm(self, finding: Finding, recording: Recording) -> None:
        self._terminal.announce(finding, recording)
        self._early_end.note(finding)

    def _report_so_far(self) -> None:
        if not self._is_reported:
            trace = self._session.so_far()
            if not self._is_stopped:
                stop = [self._early_end.extent()] if self._early_end.has_stopped else []
                trace._report.extent = " ".join([*stop, "SIGTERM came before the script's end."])
            self._terminal.present(trace)

    def _finish(self, ending: BaseException | None) -> None:
        """End the watching, look for repairs, report, and decide whether the gate fails."""
        with self._finishing:
            if self._is_stopped:
                return
            with self._sigterm.held():
                self._is_stopped = True
                trace = self._stop_watching(ending)
                self._fails = _reaches(trace, self._options.fail_on)
            _show_failure(ending)
            self._terminal.close_bars()
            self._add_fixes(trace)
            with self._sigterm.held():
                self._terminal.present(trace)
                self._is_reported = True
                if self._options.apply and trace.findings and not self._apply_best(trace):
                    self._fails = True

    def _stop_watching(self, ending: BaseException | None) -> Trace:
        if _is_failure(ending):
            self._session.error = ending
        elif self._early_end.has_stopped or self._sigterm.has_come:
            self._session.error = KeyboardInterrupt()  # the script did not get to its end
        trace = self._session.stop()
        if self._early_end.has_stopped:
            trace._report.extent = self._early_end.extent()
        elif self._sigterm.has_come and not _is_failure(ending):
            trace._report.extent = "The script got SIGTERM, so it may have ended early."
        elif self._settings.stop_after and _is_success(ending):
            trace._report.notices.append(
                f"The script ended by itself, after {self._early_end.progress()}."
            )
        return trace

    def _add_fixes(self, trace: Trace) -> None:
        if (repairs := self._repairs) is None:
            return
        with contextlib.closing(repairs), own_faults(trace._report.recording):
            if self._sigterm.has_come:  # whoever sent it does not wait for trials
                return
            if self._settings.trial_seconds is None:
                repairs.allow_more_time(TRIAL_RUNS * (time.monotonic() - self._started))
            repairs.add_to(trace._report, fix=True, advise=False)

    def _close_trials(self) -> None:
        if self._repairs is not None:
            self._repairs.close()

    def _apply_best(self, trace: Trace) -> bool:
        """Write the best verified repair of an error or a warning. False if that was refused."""
        report = trace._report
        best = next((fix for each in report.alarms for fix in each.fixes if fix.verified), None)
        if best is None:
            is_note = not report.alarms
            why = "a note may be about code that is right" if is_note else "no repair was verified"
            self._terminal.say(f"{why}, so no file was changed")
            return True
        try:
            rewrite(best.edited)
        except RuntimeError as error:
            self._terminal.say(str(error))
            return False
        files = " and ".join(map(report.recording.naming.path, best.sources))
        said = f"repaired {files}: {best.description}"
        self._terminal.say(". ".join(filter(None, (said, " ".join(best.differences)))))
        return True


def _show_failure(ending: BaseException | None) -> None:
    """Print the traceback that Python would, once."""
    if ending is not None and _is_failure(ending):
        hide_our_frames(ending)
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        sys.excepthook(type(ending), ending, ending.__traceback__)
        sys.excepthook = lambda *_: None  # raising it again gives Python's own exit status


def _reaches(trace: Trace, threshold: str | None) -> bool:
    if threshold is None:
        return False
    order = list(Severity)
    failing = order[: order.index(Severity(threshold)) + 1]
    return any(finding.severity in failing for finding in trace.findings)


def _is_failure(ending: BaseException | None) -> bool:
    return ending is not None and not isinstance(ending, SystemExit)


def _is_success(ending: BaseException | None) -> bool:
    return ending is None or (isinstance(ending, SystemExit) and ending.code in (None, 0))
