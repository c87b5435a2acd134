"""The command's arguments, and the script or module that they name."""

from __future__ import annotations

import argparse
import os
import sys
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from ..model import Severity
from ..options import FLAGS
from ..settings import RUNNERS, SETTINGS, Settings, flag_of

_METAVARS = {"copy_budget_mb": "MB", "layout_seconds": "S", "trial_seconds": "S"}


class _Version(argparse.Action):
    """The `--version` option.

    Looked up only when asked for, since a checkout that is not installed has none.
    """

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(parser.prog, metadata.version("inplace-magic"))
        parser.exit()


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="inplace-magic",
        usage="%(prog)s [options] (script.py | -m module) [args]",
        description="Run a script as Python would, and print each in-place write that breaks a "
        "gradient, as it is found. The exit status is the script's, unless --fail-on applies.",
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
        "the fault. Without --stop-after, the script is ended 10 s after an error that does not "
        "raise.",
    )
    parser.add_argument(
        "--apply",
        action="store_true",
        help="With --fix, write the best verified repair of an error or warning.",
    )
    for name, settings in FLAGS.items():
        parser.add_argument(f"--{name}", **settings)
    _add_settings(parser)
    parser.add_argument("script", help="The file to run, or with -m the module.")
    rest = parser.add_argument("args", nargs=argparse.REMAINDER, help="Passed on to the script.")
    rest.required = False
    return parser


def _add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "limits", "Each is also a key of [tool.inplace_magic] in pyproject.toml."
    )
    for name, about in SETTINGS.items():
        default = getattr(Settings, name)
        text = about["help"] if default is None else f"{about['help']} The default is {default}."
        if name == "trials":
            group.add_argument(flag_of(name), choices=RUNNERS, help=text)
        else:
            metavar = _METAVARS.get(name, "N")
            group.add_argument(flag_of(name), type=about["kind"], metavar=metavar, help=text)


def find_program(options: argparse.Namespace) -> tuple[str, ModuleSpec | None]:
    """The file to run, and its spec if it is a module. `sys.argv` and `sys.path` become its own.

    Raises `ValueError` if there is none.
    """
    # Taken from the real arguments, since argparse swallows a `--`.
    start = len(sys.argv) - len(options.args)
    arguments = sys.argv[start - (sys.argv[start - 1] == "--") :]
    return (_module if options.is_module else _script)(options.script, arguments)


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
