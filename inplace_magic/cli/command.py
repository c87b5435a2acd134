"""The command-line door: `python -m inplace_magic [options] (script.py | -m module) [args]`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..findings.ignoring import load_ignores
from ..model import Severity
from ..options import FLAGS, parse_packages
from .terminal import clear_progress, own_rank, present, show_progress

# The rest is imported when it is needed, since torch would make `--help` take seconds.
if TYPE_CHECKING:
    from ..fix.search import Repairs
    from ..record.limits import Limits
    from ..trace import Session, Trace
    from .program import ScriptProgram

TRIAL_SECONDS = 60.0
TRIAL_RUNS = 30  # on top of those, trials get the time of this many of the script's own runs


class _Version(argparse.Action):
    """The `--version` option.

    Looked up only when asked for, since a checkout that is not installed has none.
    """

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(parser.prog, metadata.version("inplace-magic"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="inplace-magic",
        usage="%(prog)s [options] (script.py | -m module) [args]",
        description="Run a script as Python would, then print the in-place writes that broke a "
        "gradient. The exit status is the script's, unless --fail-on applies.",
        allow_abbrev=False,  # or the script's own `--i` would be refused as ambiguous
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Show the version.")
    parser.add_argument("-m", dest="is_module", action="store_true", help="Run a module by name.")
    parser.add_argument(
        "--save",
        metavar="FILE",
        help="Write a .html, .svg, .dot or .json report. Under torchrun, FILE gets .rankN.",
    )
    parser.add_argument(
        "--fail-on",
        choices=[str(severity) for severity in Severity],
        help="Exit with 1 if there is a finding of this severity, or a worse one.",
    )
    parser.add_argument(
        "--fix",
        action="store_true",
        help="Print repairs, proven by running the script again in a sealed process as far as "
        "the fault. The script itself is ended 10 s after an error that does not raise.",
    )
    parser.add_argument(
        "--apply",
        action="store_true",
        help="With --fix, write the best verified repair of an error or warning.",
    )
    for name, settings in FLAGS.items():
        parser.add_argument(f"--{name}", **settings)
    parser.add_argument("script", help="The file to run, or with -m the module.")
    rest = parser.add_argument("args", nargs=argparse.REMAINDER, help="Passed on to the script.")
    rest.required = False
    return parser


def _look_first_in(folder: Path) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)


def _script(name: str, arguments: list[str]) -> tuple[str, None]:
    if not Path(name).is_file():
        raise ValueError(f"cannot open {name}: no such file")
    sys.argv = [name, *arguments]
    _look_first_in(Path(name).resolve().parent)
    return os.path.abspath(name), None


def _module(name: str, arguments: list[str]) -> tuple[str, ModuleSpec]:
    sys.argv = ["-m", *arguments]  # as Python has it while the parent packages are imported
    _look_first_in(Path.cwd())
    try:
        spec = find_spec(name)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = find_spec(name := f"{name}.__main__")
    except ImportError as error:
        raise ValueError(f"cannot run {name}: {error}") from None
    if spec is None or spec.origin is None or spec.origin == "built-in":
        raise ValueError(f"cannot run {name}: no such module")
    sys.argv[0] = spec.origin
    return spec.origin, spec


def _report_path(name: str) -> Path:
    from ..trace import check_report_path

    path = Path(name)
    if rank := own_rank():
        path = path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
    return check_report_path(str(path))


def _prepare(options: argparse.Namespace) -> tuple[ScriptProgram, Session, Repairs | None]:
    """The program, its session, and its repairs if `--fix` is given.

    Raises `ValueError` for a bad argument, before anything is run.
    """
    # Ours come first, since a file beside the script may have the name of a module that we use.
    from ..compat.debugger import stop_before_write
    from ..record.limits import Limits
    from ..record.program.user_code import is_library_file
    from ..trace import Session
    from .program import ScriptProgram

    if options.apply and not options.fix:
        raise ValueError("--apply needs --fix")
    # Taken from the real arguments, since argparse swallows a `--`.
    start = len(sys.argv) - len(options.args)
    arguments = sys.argv[start - (sys.argv[start - 1] == "--") :]
    file, spec = (_module if options.is_module else _script)(options.script, arguments)
    program = ScriptProgram.at(file, spec)
    include = parse_packages(options.include)
    if spec is not None and is_library_file(file):
        include += (spec.name,)  # or no line of the run would be the user's
    on_harmful_write = stop_before_write if options.debug else None
    limits = Limits(include=include, eager=options.eager, on_harmful_write=on_harmful_write)
    ignores = load_ignores(options.ignore, None if spec else Path(file).parent)
    progress = show_progress if sys.stderr.isatty() and not options.debug else None
    repairs = _repairs(program, limits) if options.fix else None
    return program, Session(limits, progress=progress, ignores=ignores), repairs


def _repairs(program: ScriptProgram, limits: Limits) -> Repairs:
    from ..fix.search import Repairs

    return Repairs(
        program,
        runner="auto",
        seconds=TRIAL_SECONDS,
        limits=limits,
        progress=show_progress if sys.stderr.isatty() else lambda line: None,
    )


def _add_fixes(trace: Trace, repairs: Repairs, run_seconds: float) -> None:
    from ..trace import own_faults

    with contextlib.closing(repairs), own_faults(trace._report.recording):
        repairs.allow_more_time(TRIAL_RUNS * run_seconds)
        repairs.add_to(trace._report, fix=True, advise=False)
    clear_progress()


def _apply_best(trace: Trace) -> bool:
    """Write the best verified repair of an error or a warning. False if it could not be written."""
    from ..fix.apply.files import rewrite

    fixes = (fix for finding in trace._report.alarms for fix in finding.fixes)
    best = next((fix for fix in fixes if fix.verified), None)
    said = "no repair was verified, so no file was changed"
    if trace.findings and not trace._report.alarms:
        said = "a note may be about code that is right, so no file was changed"
    try:
        if best is not None:
            rewrite(best.edited)
            said = f"repaired {' and '.join(best.sources)}: {best.description}"
            said = ". ".join(filter(None, (said, " ".join(best.differences))))
    except RuntimeError as error:
        print(f"\ninplace_magic: {error}", file=sys.stderr)
        return False
    print(f"\ninplace_magic: {said}", file=sys.stderr)
    return True


def _reaches(trace: Trace, threshold: str) -> bool:
    order = list(Severity)
    failing = order[: order.index(Severity(threshold)) + 1]
    return any(finding.severity in failing for finding in trace.findings)


def _is_success(ending: BaseException | None) -> bool:
    return ending is None or (isinstance(ending, SystemExit) and ending.code in (None, 0))


def _run(
    program: ScriptProgram, session: Session, fix: bool
) -> tuple[BaseException | None, str | None]:
    """What ended the script, and the words for it if that was `--fix`."""
    from ..trials.stop_after import StopReached
    from .early_end import ENDED_EARLY, ending_after

    session.start()
    try:
        with ending_after(session.needs_repair) if fix else contextlib.nullcontext():
            program.execute()
    except StopReached:
        return SystemExit(1), ENDED_EARLY
    except BaseException as error:
        return error, None
    return None, None


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        path = None if options.save is None else _report_path(options.save)
        program, session, repairs = _prepare(options)
    except ValueError as error:
        parser.error(str(error))
    process, started = os.getpid(), time.monotonic()
    ending, ended_early = _run(program, session, options.fix)
    if os.getpid() == process:  # and not a child that the script forked
        failure = None if isinstance(ending, SystemExit) else ending
        session.error = KeyboardInterrupt() if ended_early else failure
        trace = session.stop()
        trace._report.notices += filter(None, [ended_early])
        sys.stdout.flush()
        clear_progress()
        if failure is not None:
            sys.excepthook(type(failure), failure, failure.__traceback__)
            sys.excepthook = lambda *_: None  # raising it again gives Python's own exit status
        if repairs is not None:
            _add_fixes(trace, repairs, time.monotonic() - started)
        present(trace, path)
        was_refused = options.apply and trace.findings and not _apply_best(trace)
        fails = was_refused or (options.fail_on and _reaches(trace, options.fail_on))
        if fails and _is_success(ending):
            sys.exit(1)
    if ending is not None:
        raise ending
