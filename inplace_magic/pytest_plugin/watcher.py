"""The hooks that watch a test, and fail it for what they find."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..findings.evidence import evidence_of
from ..findings.ignoring import load_ignores, parse_kinds
from ..findings.wording import printable
from ..model import Finding, Severity
from ..naming import Naming
from ..options import parse_packages
from ..settings import load_settings
from ..view import summary, text
from .marker import read_marker
from .summary import TITLE, Verdict

if TYPE_CHECKING:
    from ..trace import Session, Trace


def _identity(finding: Finding) -> str:
    write = finding.write
    return f"{finding.kind} {write.filename}:{write.lineno}" if write else finding.headline


def _one_line(finding: Finding) -> str:
    return f"{finding.severity} [{finding.kind}]: {finding.headline}"


def _page_name(nodeid: str) -> str:
    """The hash keeps tests apart whose names differ only in what a file name cannot hold."""
    digest = hashlib.sha256(nodeid.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', nodeid)[-120:].strip('-.')}-{digest}.html"


class Watcher:
    """Watches a test from its fixtures to its end, since a fixture may run the forward pass."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        option = config.option
        self._ignores = load_ignores(option.autograd_watch_ignore, config.rootpath)
        self._settings = load_settings({}, config.rootpath)
        self._naming = Naming(str(config.invocation_params.dir))
        self._folder: Path | None = None
        if option.autograd_watch_save:
            self._folder = config.invocation_params.dir / option.autograd_watch_save
            self._folder.mkdir(parents=True, exist_ok=True)
        self._session: Session | None = None
        self._hid_from_tracer = False
        self._trace: Trace | None = None  # until its report is made
        self._failure: BaseException | None = None  # of a test that failed only for its findings

    def _start(self, item: pytest.Item) -> None:
        option = item.config.option
        try:
            enabled, kinds = read_marker(item)
            if not enabled:
                return
            everywhere = self._ignores.everywhere | parse_kinds(kinds)
            # Only now, since collecting the tests may have added to `sys.path`.
            include = parse_packages(option.autograd_watch_include)
        except (TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"autograd-watch: {error}", pytrace=False) from None
        from ..record.limits import Limits
        from ..record.program.user_code import is_library_file
        from ..trace import Session

        module = getattr(item, "module", None)
        if module is not None and is_library_file(str(item.path)):  # as under `--pyargs`
            include += (module.__name__,)
        self._hid_from_tracer = sys.version_info < (3, 12) and sys.gettrace() is not None
        eager, settings = option.autograd_watch_eager, self._settings
        self._session = Session(
            settings,
            Limits.of(settings, include=include, eager=eager, is_quiet=True, naming=self._naming),
            dataclasses.replace(self._ignores, everywhere=everywhere),
        )
        self._session.start()

    def _stop(self, error: BaseException | None = None) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.error = error
            self._trace = session.stop()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            self._start(item)
            return (yield)
        except BaseException as error:
            self._stop(error)
            raise

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        except BaseException as error:
            self._stop(error)
            raise
        self._stop()
        if self._trace is not None:
            # The test went on after whatever PyTorch raised, so it expected that.
            if alarms := [
                f for f in self._trace._report.alarms if not evidence_of(f).stopped_program
            ]:
                self._failure = pytest.fail.Exception(
                    self._cards(alarms, self._trace), pytrace=False
                )
                raise self._failure

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        self._stop()  # if there was no call, as under `--setup-only`
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        trace, failure = self._trace, self._failure
        self._trace = self._failure = None
        if trace is None or (report.skipped and call.when == "setup"):
            return report
        # Only now is it known whether a unittest method raised.
        is_ours = call.excinfo is not None and call.excinfo.value is failure
        has_raised = call.excinfo is not None and not is_ours
        findings = [f for f in trace.findings if has_raised or not evidence_of(f).stopped_program]
        alarms = [finding for finding in findings if finding.severity is not Severity.NOTE]
        if report.failed and alarms:
            extras = [] if is_ours else [self._cards(alarms, trace)]
            extras += map(printable, trace._report.notices + self._save(trace, report.nodeid))
            if extras:
                _add_section(report, "\n\n".join(extras))
        report.autograd_watch = Verdict(  # type: ignore[attr-defined]
            findings={_identity(finding): _one_line(finding) for finding in findings},
            expected=len(trace.findings) - len(findings),
            ignored=len(trace.ignored),
            unchecked=summary.unchecked(trace._report),
            notices=trace._report.notices,
            hid_from_tracer=self._hid_from_tracer,
        )
        return report

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_hide_our_frames(self, call: pytest.CallInfo[None]) -> None:
        """Take our frames out of a failure's traceback.

        unittest and subtests catch a test's exception before our wrapper sees it.
        """
        if call.excinfo is not None and call.excinfo.value is not self._failure:
            if self._trace is not None or self._session is not None:
                from ..record.program.tracebacks import hide_our_frames

                hide_our_frames(call.excinfo.value)
                if call.excinfo.value.__traceback__ is not None:
                    call.excinfo = pytest.ExceptionInfo.from_exception(call.excinfo.value)

    def _cards(self, findings: list[Finding], trace: Trace) -> str:
        """The findings as wide as pytest's own report. Colour would reach JUnit files too."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        width = self._config.get_terminal_writer().fullwidth if reporter else None
        return text.cards(findings, trace._report.recording, width=width)

    def _save(self, trace: Trace, nodeid: str) -> list[str]:
        from ..trace import save

        if self._folder is None:
            return []
        path = self._folder / _page_name(nodeid)
        try:
            save(trace, path)
        except OSError as error:
            return [f"Could not save {path}: {error}"]
        return [f"Saved as {path}"]


def _add_section(report: pytest.TestReport, content: str) -> None:
    """Where it can, this joins the failure's own text, which JUnit files and editors show too."""
    if add := getattr(report.longrepr, "addsection", None):
        add(TITLE, content)
    else:
        report.sections.append((TITLE, content))
