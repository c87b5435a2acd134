"""What the command puts out: each card as it is found, then the summary and the saved report."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from pathlib import Path

from ..compat.progress_bars import clear_of_bars, close_bars
from ..findings.evidence import identity_in_run
from ..findings.report import Recording, Report
from ..findings.wording import printable
from ..model import Finding, Severity
from ..trace import Trace, check_report_path, save
from ..view.summary import further_gaps, summary
from ..view.text import add_sentences
from ..view.text.card import add_card, add_fixes, add_reminder
from ..view.text.sheet import Sheet


def own_rank() -> str | None:
    """This process's rank under a launcher such as torchrun. None if it runs alone."""
    return os.environ.get("RANK") if os.environ.get("WORLD_SIZE", "1") != "1" else None


def _report_path(name: str) -> Path:
    path = Path(name)
    if rank := own_rank():
        path = path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
    return check_report_path(str(path))


class Terminal:
    """Standard error as it was before the script, which may redirect its own. Any thread may write."""

    def __init__(self, save_as: str | None) -> None:
        """Raises `ValueError` if the report could not be saved."""
        self._path = None if save_as is None else _report_path(save_as)
        self._stream = sys.stderr
        self._rank = own_rank()
        self._label = f"inplace_magic, rank {self._rank}" if self._rank else "inplace_magic"
        self._lock = threading.RLock()
        self._shown: dict[object, Finding] = {}  # as each was when its card was printed
        self._progress_width = 0

    def announce(self, finding: Finding, recording: Recording) -> None:
        with self._lock:
            if identity_in_run(finding) not in self._shown:
                sheet = Sheet(self._stream)
                self._add_card(sheet, finding, recording)
                self._write(sheet, end="\n\n")

    def present(self, trace: Trace) -> None:
        """Save the report, and print all of it that has not been printed yet."""
        report = trace._report
        with self._lock:
            problems = self._save(trace)
            sheet = Sheet(self._stream)
            self._add_findings(sheet, report)
            has_page = self._path is not None and self._path.suffix.lower() == ".html"
            add_sentences(sheet, further_gaps(report, mentions_steps=has_page))
            for sentence in (summary(report), *problems):
                sheet.prose(sentence, f"{self._label}: ", "bold", hang=2)
            self._write(sheet)

    def close_bars(self) -> None:
        """Keep the bars of a script that has ended from being drawn again below the summary."""
        with contextlib.suppress(OSError, ValueError):
            close_bars(self._stream)

    def say(self, sentence: str) -> None:
        sheet = Sheet(self._stream)
        sheet.prose(sentence, f"{self._label}: ", hang=2)
        self._write(sheet)

    def show_progress(self, line: str) -> None:
        """Show a line in place of the one before, if this is a terminal."""
        with contextlib.suppress(OSError, ValueError):
            if self._stream.isatty():
                row = printable(line)[: Sheet(self._stream).room_after(" ")]
                print(f"\r{row:{self._progress_width}}\r", end="", file=self._stream, flush=True)
                self._progress_width = len(row)

    def _save(self, trace: Trace) -> list[str]:
        """Save the report if that was asked for. Returns a sentence on what went wrong."""
        try:
            if self._path is not None:
                save(trace, self._path)
        except (OSError, RuntimeError) as error:
            return [f"could not save {self._path}: {error}"]
        return []

    def _add_card(self, sheet: Sheet, finding: Finding, recording: Recording) -> None:
        self._shown[identity_in_run(finding)] = finding
        add_card(sheet, finding, recording, f"rank {self._rank}: " if self._rank else "")

    def _add_findings(self, sheet: Sheet, report: Report) -> None:
        for number, finding in enumerate(report.findings):
            if (shown := self._shown.get(identity_in_run(finding))) is None:
                self._add_card(sheet, finding, report.recording)
            else:
                add_reminder(sheet, finding, shown, report.recording)
            add_fixes(sheet, finding, report.findings[:number], report.recording.naming)
            sheet.blank()
        standing = {(finding.kind, finding.write) for finding in report.alarms}
        for key, shown in list(self._shown.items()):
            if shown.severity is not Severity.NOTE and (shown.kind, shown.write) not in standing:
                del self._shown[key]
                about = f" on {report.recording.naming.line(shown.write)}" if shown.write else ""
                sheet.prose(f"The rest of the run has cleared the {shown.severity}{about}, above.")
                sheet.blank()

    def _write(self, sheet: Sheet, end: str = "\n") -> None:
        """Write on rows of its own. In one piece, since other ranks may share the stream."""
        if self._progress_width:
            self.show_progress("")
        # The script may have closed a stream, and a signal may have come in the middle of a write.
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            sys.stdout.flush()
        with (
            contextlib.suppress(OSError, ValueError, RuntimeError),
            clear_of_bars(self._stream) as stream,
        ):
            stream.write(f"\n{sheet}{end}")
            stream.flush()
