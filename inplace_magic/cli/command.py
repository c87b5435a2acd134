"""The command-line door: `python -m inplace_magic [options] (script.py | -m module) [args]`."""

from __future__ import annotations

from .arguments import new_parser


def main() -> None:
    parser = new_parser()
    options = parser.parse_args()
    # Only now, since torch would make `--help` take seconds. And before the script's folder is on
    # the path, since a file there may have the name of a module that we use.
    from .job import Job

    try:
        job = Job(options)
    except ValueError as error:
        parser.error(str(error))
    job.run()
