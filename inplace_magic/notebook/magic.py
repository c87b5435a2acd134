"""The IPython door: `%%autograd_watch` and `%autograd_watch on|off`."""

from __future__ import annotations

import contextlib
import keyword
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from IPython.core import debugger, magic_arguments
from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from traitlets import Bool, Enum, Float, Int, List, Unicode

from ..compat.debugger import stop_before_write
from ..compat.ipython import is_reloading_extension
from ..findings.ignoring import Ignores, load_ignores
from ..fix.apply.line_numbers import LineNumbers
from ..fix.search import TRIAL_SECONDS, Repairs
from ..naming import Naming
from ..options import FLAGS, parse_packages
from ..record.limits import Limits
from ..settings import RUNNERS, SETTINGS, Settings, load_settings
from ..source.cell_text import split_header
from ..source.cells import Cell, compile_cell
from ..trace import Session, Trace, check_report_path, own_faults, save
from .output import Progress, plain_tracebacks, show, show_as_plain_error
from .program import CellProgram
from .sources import CellSources

VIEWS = ("auto", "widget", "html", "text", "none")
_CELL_ONLY = ("output", "save", "fix", "advise")
_KEPT_ON = "autograd_watch_on"  # in `shell.meta`, from one half of a reload to the other


def _trait(kind: Any, name: str, default: float | None = None) -> Any:
    """The trait for one of the `Settings` that are numbers."""
    about = SETTINGS[name]
    default = default or getattr(Settings, name)
    return kind(default, min=about["range"][0], help=about["help"]).tag(config=True)


@magics_class
class AutogradWatch(Magics):
    """Defaults and limits of `%%autograd_watch`."""

    view = Enum(VIEWS, "auto", help="The view when --view is not given.").tag(config=True)
    max_steps = _trait(Int, "max_steps")
    max_values = _trait(Int, "max_values")
    copy_budget_mb = _trait(Float, "copy_budget_mb")
    max_nodes = _trait(Int, "max_nodes")
    layout_seconds = _trait(Float, "layout_seconds")
    trials = Enum(RUNNERS, Settings.trials, help=SETTINGS["trials"]["help"]).tag(config=True)
    trial_seconds = _trait(Float, "trial_seconds", TRIAL_SECONDS)
    progress = Bool(True, help="Show progress during a long run.").tag(config=True)
    include = List(Unicode(), help="Installed packages that count as your code.").tag(config=True)
    ignore = List(Unicode(), help="Kinds of finding to accept.").tag(config=True)

    def __init__(self, shell: Any) -> None:
        super().__init__(shell=shell)
        self._shell = shell
        self.sources = CellSources(shell)
        self.every_cell: Namespace | None = None  # the options of `on`, while it is on
        self._background: Session | None = None
        self._foreground: Session | None = None
        self._line_numbers = LineNumbers()
        self._undo = contextlib.ExitStack()
        self.hooks = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}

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
        help="Propose repairs, and prove them by running the repaired cell in a sealed "
        "process. What a trial saves goes to a scratch folder, and other effects are refused.",
    )
    @magic_arguments.argument(
        "--advise",
        action="store_true",
        help="Say where inplace=True is safe and what it saves. Measuring runs the cell several "
        "more times in a sealed process, as --fix does.",
    )
    @magic_arguments.argument("--eager", **FLAGS["eager"])
    @magic_arguments.argument("--break", **FLAGS["break"])
    @magic_arguments.argument("--include", **FLAGS["include"])
    @magic_arguments.argument("--ignore", **FLAGS["ignore"])
    @magic_arguments.argument(
        "-h", "--help", action="store_true", help="Show this, and run nothing."
    )
    @line_cell_magic
    def autograd_watch(self, line: str, cell: str | None = None) -> Any:
        """Run a cell, draw its autograd graph, and name any write that breaks a gradient.

        As `%%autograd_watch`, it shows each tensor's address and version before and after each
        line. The cell runs as it would without the magic.

        `%autograd_watch on` watches every later cell, and speaks only when there is an error or
        a warning. `%autograd_watch off` ends that. `%config AutogradWatch` lists the limits.
        """
        with _as_usage_error():
            words = shlex.split(line, comments=True, posix=sys.platform != "win32")
        if {"-h", "--help"}.intersection(words):
            return print(self.autograd_watch.parser.format_help())
        if cell is None:
            return self._switch(words)
        options = self._options(words)
        with _as_usage_error():
            path = None if options.save is None else check_report_path(options.save.strip('"'))
        header = self.sources.header(line)
        try:
            number, typed = self.sources.running_number(), self.sources.typed()
            compiled = compile_cell(self._shell, header, cell, number, typed=typed)
        except SyntaxError as error:
            show_as_plain_error(self._shell, error.with_traceback(None))
            raise
        self.sources.add(compiled.source)
        return self._run(compiled, options, path)

    def _options(self, words: list[str]) -> Namespace:
        options = self.autograd_watch.parser.parse_args(words)
        name = options.output
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"-o needs a variable name, not {name!r}")
        return options

    def _settings(self, options: Namespace) -> tuple[Settings, Limits, Ignores]:
        with _as_usage_error():
            settings = load_settings(self._configured())
            include = parse_packages([*self.include, *options.include])
            ignores = load_ignores([*self.ignore, *options.ignore])
        stop = partial(stop_before_write, kind=debugger.Pdb) if options.debug else None
        naming = Naming(is_notebook=True)
        limits = Limits.of(
            settings, include=include, eager=options.eager, on_harmful_write=stop, naming=naming
        )
        return settings, limits, ignores

    def _configured(self) -> dict[str, Any]:
        """The traits that the user has set, which win over `pyproject.toml`."""
        named = self.config[AutogradWatch.__name__]
        return {
            name: getattr(self, name)
            for name, trait in self.traits(config=True).items()
            if name in named or getattr(self, name) != trait.default_value
        }

    def _follow_autoreload(self) -> None:
        if "AutoreloadMagics" in self._shell.magics_manager.registry:
            self._line_numbers.mend()

    def _run(self, cell: Cell, options: Namespace, path: Path | None) -> Any:
        shell, view = self._shell, options.view or self.view
        settings, limits, ignores = self._settings(options)
        progress = Progress(shell, enabled=self.progress and view != "none")
        self._follow_autoreload()  # before trials take their copy of the functions
        repairs = None
        if options.fix or options.advise:
            repairs = Repairs(
                CellProgram(shell, cell, self.sources.with_functions()),
                settings=settings,
                limits=limits,
                progress=progress.show,
            )
        show_progress = progress.show if progress.enabled else None
        self._foreground = session = Session(
            settings, limits, ignores, options.advise, show_progress
        )
        if progress.enabled:
            session.look_out(progress.add_alarm)
        session.start()
        try:
            with self.sources.following(cell.source.text), plain_tracebacks(shell):
                value = cell.run(shell)
        except BaseException as error:
            session.error = error
            show_as_plain_error(shell, error)
            raise
        finally:
            self._foreground = None
            try:
                trace = session.stop()
                if options.output:
                    shell.user_ns[options.output] = trace
                if repairs is not None:
                    with own_faults(trace._report.recording):
                        repairs.add_to(trace._report, fix=options.fix, advise=options.advise)
            finally:
                if repairs is not None:
                    repairs.close()
                progress.clear()
            self._present(trace, view, path)
        if repairs is not None and repairs.interrupted:
            raise KeyboardInterrupt  # only a cell that fails stops those queued behind it
        return value

    def _present(self, trace: Trace, view: str, path: Path | None) -> None:
        show(self._shell, trace, view)
        if path is not None:
            try:
                save(trace, path)
            except (OSError, RuntimeError) as error:
                print(f"Could not save {path}: {error}", file=sys.stderr)

    def _switch(self, words: list[str]) -> None:
        if words == ["off"]:
            was_on, self.every_cell = self.every_cell is not None, None
            self.finish_background(None)
            print("Stopped watching every cell." if was_on else "Watching every cell was not on.")
            return
        if words[:1] != ["on"]:
            raise UsageError(
                "Use `%autograd_watch on` or `%autograd_watch off`. To watch one cell, start it "
                "with `%%autograd_watch`. `%autograd_watch --help` lists the options."
            )
        options = self._options(words[1:])
        for name in _CELL_ONLY:
            if getattr(options, name):
                raise UsageError(f"--{name} is for one cell: start it with `%%autograd_watch`.")
        self._settings(options)  # refuse a bad one now, and not at each cell
        self.every_cell = options
        print(
            "Watching every cell from the next one on. You will hear only of errors and warnings.\n"
            "`%autograd_watch off` ends it."
        )

    def _before_cell(self, info: Any) -> None:
        text = info.raw_cell
        if not self.sources.begin(text) or self.every_cell is None or split_header(text)[0]:
            return
        self._follow_autoreload()
        try:
            settings, limits, ignores = self._settings(self.every_cell)
        except UsageError as error:
            print(f"This cell is not watched: {error}", file=sys.stderr)
            return
        self._background = Session(settings, replace(limits, is_quiet=True), ignores)
        self._undo.enter_context(self.sources.following(text))
        self._undo.enter_context(plain_tracebacks(self._shell))
        self._background.start()

    def _after_cell(self, result: Any) -> None:
        if self.sources.is_outermost(result and result.info.raw_cell):
            try:
                self.finish_background(result and result.error_in_exec)
            finally:
                self.sources.end()
        elif self.sources.is_body(result.info.raw_cell):  # `%%capture` keeps the error to itself
            if session := self._foreground or self._background:
                session.error = session.error or result.error_before_exec or result.error_in_exec

    def finish_background(self, error: BaseException | None) -> None:
        session, self._background = self._background, None
        if session is None:
            return
        session.error = error or session.error
        with self._undo:
            trace = session.stop()
        if trace._report.alarms:
            self._present(trace, (self.every_cell and self.every_cell.view) or self.view, None)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


def load(shell: Any) -> None:
    unload(shell)
    magics = AutogradWatch(shell)
    magics.every_cell = shell.meta.pop(_KEPT_ON, None)
    shell.register_magics(magics)
    for event, hook in magics.hooks.items():
        shell.events.register(event, hook)


def unload(shell: Any) -> None:
    manager = shell.magics_manager
    if (magics := manager.registry.pop(AutogradWatch.__name__, None)) is not None:
        if is_reloading_extension():
            shell.meta[_KEPT_ON] = magics.every_cell
        magics.finish_background(None)
        for event, hook in magics.hooks.items():
            shell.events.unregister(event, hook)
        shell.configurables.remove(magics)
        for table in manager.magics.values():
            table.pop("autograd_watch", None)
