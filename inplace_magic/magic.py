"""The IPython door: `%%autograd_watch` and `%autograd_watch on|off`."""

from __future__ import annotations

import keyword
import shlex
import sys
from pathlib import Path
from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from traitlets import Bool, Enum, Float, Int

from .cells import Cell, compile_cell
from .record import user_code
from .record.limits import Limits
from .repair import Trials, add_advice, add_fixes
from .report import Report
from .shell_output import CellSources, Progress, show, show_as_plain_error
from .trace import Session, Trace, check_report_path, own_faults, save
from .view.drawing import DrawingLimits

VIEWS = ("auto", "widget", "html", "text", "none")


@magics_class
class AutogradWatch(Magics):
    """Defaults and limits of `%%autograd_watch`."""

    view = Enum(VIEWS, "auto", help="The view when --view is not given.").tag(config=True)
    max_steps = Int(
        Limits.max_steps, min=0, help="Statements kept in full. Detection goes on past it."
    ).tag(config=True)
    max_values = Int(
        Limits.max_values, min=0, help="Tensors with at most this many elements show their values."
    ).tag(config=True)
    copy_budget_mb = Float(
        Limits.copy_budget_mb, min=0, help="Memory for the copies that catch silent overwrites."
    ).tag(config=True)
    max_nodes = Int(
        DrawingLimits.max_nodes, min=10, help="Larger graphs are folded by loop and by module."
    ).tag(config=True)
    layout_seconds = Float(
        DrawingLimits.layout_seconds, min=0.1, help="Time limit for Graphviz."
    ).tag(config=True)
    trial_seconds = Float(
        60.0, min=0.1, help="Time limit for all the trials of --fix, and for those of --advise."
    ).tag(config=True)
    progress = Bool(True, help="Show progress during a long run.").tag(config=True)

    def __init__(self, shell: Any) -> None:
        super().__init__(shell=shell)
        self._shell = shell
        self.sources = CellSources(shell)
        self._watching_all = False
        self._background: Session | None = None

    @no_var_expand
    @magic_arguments.magic_arguments(name="autograd_watch")
    @magic_arguments.argument(
        "-o", "--output", metavar="NAME", help="Bind the Trace to NAME, also if the cell raises."
    )
    @magic_arguments.argument(
        "--view", choices=VIEWS, help="auto is the interactive page, or text in a terminal."
    )
    @magic_arguments.argument(
        "--save", metavar="FILE", help="Write the trace to a .html, .svg, .dot or .json file."
    )
    @magic_arguments.argument(
        "--fix",
        action="store_true",
        help="Propose repairs, and prove them by running the repaired cell in a copy of this "
        "process. Each trial repeats the cell's outside effects, such as writing files.",
    )
    @magic_arguments.argument(
        "--advise",
        action="store_true",
        help="Say where inplace=True is safe and what it saves. Measuring runs the cell several "
        "more times in a copy of this process, which repeats its outside effects too.",
    )
    @line_cell_magic
    def autograd_watch(self, line: str, cell: str | None = None) -> Any:
        """Run a cell, draw its autograd graph, and name any write that breaks a gradient.

        As `%%autograd_watch`, it shows each tensor's address and version before and after each
        line. The cell runs as it would without the magic.

        `%autograd_watch on` watches every later cell, and speaks only when there is an error or
        a warning. `%autograd_watch off` ends that. `%config AutogradWatch` lists the limits.
        """
        if cell is None:
            return self._switch(line.strip())
        options, path = self._options(line)
        header = f"%%autograd_watch {line}".rstrip()
        try:
            compiled = compile_cell(self._shell, header, cell, self.sources.running_number())
        except SyntaxError as error:
            show_as_plain_error(self._shell, error.with_traceback(None))
            raise
        self.sources.add(compiled.source)
        return self._run(compiled, options, path)

    def _options(self, line: str) -> tuple[Any, Path | None]:
        try:
            words = shlex.split(line, comments=True, posix=sys.platform != "win32")
            options = self.autograd_watch.parser.parse_args(words)
            path = None if options.save is None else check_report_path(options.save.strip('"'))
        except ValueError as error:
            raise UsageError(str(error)) from None
        name = options.output
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"-o needs a variable name, not {name!r}")
        options.view = options.view or self.view
        return options, path

    def _limits(self) -> Limits:
        return Limits(self.max_steps, self.max_values, self.copy_budget_mb)

    def _run(self, cell: Cell, options: Any, path: Path | None) -> Any:
        shell = self._shell
        progress = Progress(shell, enabled=self.progress and options.view != "none")
        trials = None
        if options.fix or options.advise:
            trials = Trials(shell, cell, self.trial_seconds, progress.show)
        session = Session(
            self._limits(), options.advise, progress.show if progress.enabled else None
        )
        session.start()
        try:
            return cell.run(shell)
        except BaseException as error:
            session.error = error
            show_as_plain_error(shell, error)
            raise
        finally:
            try:
                trace = session.stop()
                if options.output:
                    shell.user_ns[options.output] = trace
                if trials is not None:
                    self._run_trials(trace._report, cell, trials, options)
            finally:
                if trials is not None:
                    trials.close()
                progress.clear()
            self._present(trace, options.view, path)

    def _run_trials(self, report: Report, cell: Cell, trials: Trials, options: Any) -> None:
        if report.recording.ended_by == KeyboardInterrupt.__name__:
            trials.cancel("The cell was interrupted.")
        with own_faults(report.recording):
            if options.fix:
                add_fixes(report, cell.source, trials, self._limits())
            if options.advise:
                trials.restart_clock()
                add_advice(report, trials)

    def _present(self, trace: Trace, view: str, path: Path | None) -> None:
        trace._drawing_limits = DrawingLimits(self.max_nodes, self.layout_seconds)
        show(self._shell, trace, view)
        if path is not None:
            try:
                save(trace, path)
            except (OSError, RuntimeError) as error:
                print(f"Could not save {path}: {error}", file=sys.stderr)

    def _switch(self, word: str) -> None:
        if word not in ("on", "off"):
            raise UsageError(
                "Use `%autograd_watch on` or `%autograd_watch off`. To watch one cell, start it "
                "with `%%autograd_watch`."
            )
        if (word == "on") != self._watching_all:
            self._watching_all = word == "on"
            events = self._shell.events
            change = events.register if self._watching_all else events.unregister
            change("pre_run_cell", self._before_cell)
            change("post_run_cell", self._after_cell)
        if word == "off" and self._background is not None:
            session, self._background = self._background, None
            session.stop()

    def _before_cell(self, info: Any) -> None:
        if self._background is None and not info.raw_cell.lstrip().startswith("%%autograd_watch"):
            self._background, self._background_cell = Session(self._limits()), info
            self._background.start()

    def _after_cell(self, result: Any) -> None:
        # `%%capture` and its kin run a cell within the cell.
        if self._background is None or (result and result.info is not self._background_cell):
            return
        session, self._background = self._background, None
        session.error = result and result.error_in_exec
        trace = session.stop()
        if trace._report.alarms:
            self._present(trace, self.view, None)


def load(shell: Any) -> None:
    unload(shell)
    magics = AutogradWatch(shell)
    shell.register_magics(magics)
    user_code.describe_cell = magics.sources.describe


def unload(shell: Any) -> None:
    manager = shell.magics_manager
    if (magics := manager.registry.pop(AutogradWatch.__name__, None)) is not None:
        magics._switch("off")
        shell.configurables.remove(magics)
        for table in manager.magics.values():
            table.pop("autograd_watch", None)
        user_code.describe_cell = None
