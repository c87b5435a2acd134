"""The ways to accept a known finding: a comment, a kind, or a path in `pyproject.toml`."""

from __future__ import annotations

import contextlib
import os
import re
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from ..model import Finding, Kind, Location, Source
from ..settings import project_table
from .report import Report

Kinds = frozenset[Kind]

_PREFIX = "autograd-watch:"
_COMMENT = re.compile(rf"#\s*{_PREFIX}\s*([^#]*)")
_DIRECTIVE = re.compile(r"ignore\s*(?:\[([^\]]*)\]|$)")


def parse_kinds(names: str | Iterable[str]) -> Kinds:
    """Each name may be a comma-separated list. Raises `ValueError` for an unknown one."""
    lists = [names] if isinstance(names, str) else names
    words = [word.strip() for item in lists for word in str(item).split(",")]
    for word in words:
        if word not in list(Kind):
            raise ValueError(f"unknown kind {word!r}: the kinds are {', '.join(Kind)}")
    return frozenset(map(Kind, words))


@dataclass(frozen=True)
class Ignores:
    everywhere: Kinds = frozenset()
    by_pattern: tuple[tuple[str, Kinds], ...] = ()
    root: Path = Path()  # what the patterns are relative to

    def apply(self, report: Report) -> None:
        """Move the accepted findings to `report.ignored`."""
        comments = {
            filename: _read_comments(source, report)
            for filename, source in report.recording.sources.items()
        }
        found, report.findings = report.findings, []
        for finding in found:
            kinds = self.everywhere
            if line := _line_of(finding):
                kinds |= self._for_file(line)
                kinds |= comments.get(line.filename, {}).get(line.lineno, frozenset())
            (report.ignored if finding.kind in kinds else report.findings).append(finding)

    def _for_file(self, line: Location) -> Kinds:
        path = Path(os.path.realpath(line.filename))
        if line.cell is not None or not path.is_relative_to(self.root):
            return frozenset()
        relative = path.relative_to(self.root)
        names = [path.name, *(part.as_posix() for part in (relative, *relative.parents))]
        return frozenset(
            kind
            for pattern, kinds in self.by_pattern
            # `fnmatch`'s star crosses folders, but its `**/` would need at least one.
            if any(fnmatch(name, pattern.replace("**/", "*")) for name in names)
            for kind in kinds
        )


def _line_of(finding: Finding) -> Location | None:
    return finding.write or next((mark.place.location for mark in finding.marks), finding.raised)


def load_ignores(kinds: str | Iterable[str] = (), near: Path | None = None) -> Ignores:
    """`kinds`, and those of the nearest `pyproject.toml` that has our table.

    Raises `ValueError`.
    """
    given = parse_kinds(kinds)
    with project_table(near) as (table, root):
        files = table.get("per-file-ignores", {})
        if not isinstance(files, dict):
            raise ValueError("per-file-ignores must be a table of path patterns and lists of kinds")
        by_pattern = tuple((Path(key).as_posix(), _listed(key, files[key])) for key in files)
        return Ignores(given | _listed("ignore", table.get("ignore", [])), by_pattern, root)


def _listed(key: str, value: object) -> Kinds:
    if not isinstance(value, list):
        raise ValueError(f"{key!r} must be a list of kinds, not {value!r}")
    return parse_kinds(value)


def _read_comments(source: Source, report: Report) -> dict[int, Kinds]:
    """The kinds that comments accept, by line. A comment covers the whole of its statement."""
    accepted: dict[int, Kinds] = {}
    if _PREFIX not in source.text:
        return accepted
    for lines, lineno, comment in _comments(source.lines):
        if match := _COMMENT.search(comment):
            try:
                kinds = _parse_directive(match[1].strip())
            except ValueError as error:
                where = report.recording.naming.lines(source, lineno)
                report.notices.append(f"The comment on {where} ignores nothing: {error}.")
            else:
                accepted.update({line: kinds.union(accepted.get(line, ())) for line in lines})
    return accepted


def _parse_directive(text: str) -> Kinds:
    if not (match := _DIRECTIVE.match(text)):
        raise ValueError(f"write `# {_PREFIX} ignore[KIND]`")
    return frozenset(Kind) if match[1] is None else parse_kinds(match[1])


def _comments(lines: tuple[str, ...]) -> Iterator[tuple[range, int, str]]:
    """Each comment with the lines of its statement, its own line and its text."""
    done = 0
    while done < len(lines):
        offset, first, pending = done, None, []
        # Without indentation, reading can go on after a cell's line that is not Python.
        rest = (line.lstrip() + "\n" for line in lines[offset:])
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(rest.__next__):
                lineno = offset + token.start[0]
                if token.type == tokenize.COMMENT:
                    pending.append((lineno, token.string))
                elif token.type == tokenize.NEWLINE or (token.type == tokenize.NL and not first):
                    yield from ((range(first or lineno, lineno + 1), *each) for each in pending)
                    done, first, pending = lineno, None, []
                else:
                    first = first or lineno
        done += 1
