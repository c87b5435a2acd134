"""The section that ends a run in which tests were watched."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, TypedDict

import pytest

from ..view.summary import plural

TITLE = "autograd watch"
MAX_REASONS = 5


class Verdict(TypedDict):
    """What the summary needs of one test. It rides on the report, which xdist sends as it is."""

    findings: dict[str, str]  # a line of text, by the kind and the place of the write
    expected: int
    ignored: int
    unchecked: list[str]
    notices: list[str]
    hid_from_tracer: bool


class Summary:
    def __init__(self) -> None:
        self._verdicts: list[tuple[str, Verdict]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if verdict := getattr(report, "autograd_watch", None):
            self._verdicts.append((report.nodeid, verdict))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._verdicts:
            from ..view.text.sheet import Sheet  # a run that watches nothing needs no rich

            sheet = Sheet(width=terminalreporter.config.get_terminal_writer().fullwidth)
            for line in self._lines():
                sheet.prose(line)
            terminalreporter.section(TITLE)
            terminalreporter.line(str(sheet))

    def _lines(self) -> Iterator[str]:
        verdicts = [verdict for _, verdict in self._verdicts]
        findings, reasons = self._tests_by("findings"), self._tests_by("unchecked")
        wording = {key: line for each in verdicts for key, line in each["findings"].items()}
        yield from _listed((wording[key], tests) for key, tests in findings.items())
        yield from self._tests_by("notices")
        counts = [
            f"{plural(len(verdicts), 'test')} watched",
            plural(len(findings), "distinct finding"),
        ]
        if expected := sum(verdict["expected"] for verdict in verdicts):
            counts.append(f"{plural(expected, 'error')} expected")
        if ignored := sum(verdict["ignored"] for verdict in verdicts):
            counts.append(f"{plural(ignored, 'finding')} ignored")
        yield ", ".join(counts) + "."
        if incomplete := sum(bool(verdict["unchecked"]) for verdict in verdicts):
            yield f"{plural(incomplete, 'test')} not fully checked:"
            yield from _listed(islice(reasons.items(), MAX_REASONS))
            if (more := len(reasons) - MAX_REASONS) > 0:
                yield f"and {plural(more, 'more reason')}"
        if hidden := sum(verdict["hid_from_tracer"] for verdict in verdicts):
            yield (
                f"Another trace function was set aside during {plural(hidden, 'watched test')}"
                ", so any coverage figures are too low. Measure coverage in a run of its own."
            )

    def _tests_by(self, key: Literal["findings", "unchecked", "notices"]) -> dict[str, list[str]]:
        """The tests that have each line under this key.

        Sorted by test, since xdist's order changes from run to run.
        """
        tests = defaultdict(list)
        for nodeid, verdict in sorted(self._verdicts, key=lambda pair: pair[0]):
            for line in verdict[key]:
                tests[line].append(nodeid)
        return tests


def _listed(lines_and_tests: Iterable[tuple[str, list[str]]]) -> Iterator[str]:
    for line, (first, *others) in lines_and_tests:
        yield line
        yield f"  in {first}" + (f" and {plural(len(others), 'more test')}" if others else "")
