"""The command-line door: `python -m inplace_magic [--save FILE] script.py [args]`."""

from __future__ import annotations

import argparse
import os
import sys
import types
from importlib.machinery import SourceFileLoader
from pathlib import Path

from .record.limits import Limits
from .trace import Session, check_report_path, save
from .view import text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m inplace_magic",
        description="Run a script as Python would, then print the in-place writes that broke a "
        "gradient. The exit status is the script's.",
    )
    parser.add_argument(
        "--save",
        metavar="FILE",
        help="write a .html, .svg, .dot or .json report; under torchrun, FILE gets .rankN",
    )
    parser.add_argument("script")
    parser.add_argument("args", nargs=argparse.REMAINDER, help="passed on to the script")
    return parser


def _rank() -> str | None:
    return os.environ.get("RANK") if os.environ.get("WORLD_SIZE", "1") != "1" else None


def _report_path(name: str) -> Path:
    path = Path(name)
    if rank := _rank():
        path = path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
    return check_report_path(str(path))


def _show_progress(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _run_as_main(script: Path) -> None:
    """`runpy` would put `__main__` and `sys.argv` back before the script's `atexit` hooks run."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = os.path.abspath(script)
    module.__loader__ = SourceFileLoader("__main__", module.__file__)
    exec(compile(script.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    script = Path(options.script)
    if not script.is_file():
        parser.error(f"cannot open {options.script}: no such file")
    try:
        path = None if options.save is None else _report_path(options.save)
    except ValueError as error:
        parser.error(str(error))
    # Taken from the real arguments, since argparse swallows a `--`.
    start = len(sys.argv) - len(options.args)
    sys.argv = [options.script, *sys.argv[start - (sys.argv[start - 1] == "--") :]]
    sys.path[0] = str(script.resolve().parent)

    interactive = sys.stderr.isatty()
    session = Session(Limits(), progress=_show_progress if interactive else None)
    process = os.getpid()
    failure: BaseException | None = None
    session.start()
    try:
        _run_as_main(script)
    except BaseException as error:
        failure = error
    if os.getpid() == process:  # and not a child that the script forked
        is_exit = isinstance(failure, SystemExit)
        session.error = None if is_exit else failure
        trace = session.stop()
        sys.stdout.flush()
        print("\r\x1b[K" * interactive, end="", file=sys.stderr)
        if failure is not None and not is_exit:
            sys.excepthook(type(failure), failure, failure.__traceback__)
            sys.excepthook = lambda *_: None  # raising it again gives Python's own exit status
        label = f"inplace_magic, rank {_rank()}" if _rank() else "inplace_magic"
        sys.stderr.write(f"\n{label}: {text.diagnosis(trace._report)}\n")
        if path is not None:
            try:
                save(trace, path)
            except (OSError, RuntimeError) as error:
                print(f"{label}: could not save {path}: {error}", file=sys.stderr)
    if failure is not None:
        raise failure


if __name__ == "__main__":
    main()
