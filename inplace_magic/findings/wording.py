"""The phrases that all rules share, and the assembly of a finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..facts import AliasLink, Saved, Write
from ..model import Flag, Location, Mark, Owner, Place
from ..naming import Naming

_LINK_NAMES = {"__getitem__": "indexing", "data": "`.data`", "T": "`.T`", "__array__": "NumPy"}
MAX_LISTED = 3


def quoted(name: str | None, otherwise: str = "a tensor") -> str:
    return f"`{name}`" if name else otherwise


def listed(names: Sequence[str], total: int | None = None) -> str:
    shown = [f"`{name}`" for name in names[:MAX_LISTED]]
    if more := (total or len(names)) - len(shown):
        shown.append(f"{more} more")
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def eager_advice(compiled: str) -> str:
    return f"Add `--eager` to run `{compiled}` as plain Python, which names the lines inside it."


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


def op_name(op: str) -> str:
    return _LINK_NAMES.get(op) or f"{op.strip('_') if op.startswith('__') else op}()"


def printable(text: str, but: str = "") -> str:
    """Text in which each character that a terminal might obey is spelt out, as in `\\x1b`."""
    return "".join(c if c.isprintable() or c in but else repr(c)[1:-1] for c in text)


def aligned(rows: Sequence[tuple[str, ...]], gap: str = "  ") -> list[str]:
    """The lines of a table, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def iteration(place: Place) -> str:
    return "iteration " + ".".join(f"{index:,}" for index in place.iterations)


def owner_name(owner: Owner) -> str:
    return (
        owner.class_name
        if owner.path == owner.class_name
        else f"`{owner.path}` ({owner.class_name})"
    )


@dataclass
class Card:
    """The words of one finding."""

    headline: str
    marks: list[Mark]
    why: str
    in_words: str  # the `try` line, if no edit is sure
    table: tuple[tuple[str, ...], ...] = ()
    saved: Place | None = None
    off_by: Mapping[str, float | None] = field(default_factory=dict)
    count: int | None = None  # if it is not that of its first piece of evidence


class Wording:
    """Names lines, writers and savers as the cards of one run do."""

    def __init__(self, main_file: str | None, naming: Naming) -> None:
        self.naming = naming
        self._main_file = main_file
        self._name_every_file = False

    def about(self, *places: Place | None) -> None:
        """Start on a finding. If it spans cells or files, each line will say which it is in."""
        self._name_every_file = len({p.location.filename for p in places if p}) > 1

    def location(self, place: Place | Location) -> Location:
        return place.location if isinstance(place, Place) else place

    def line(self, place: Place | Location) -> str:
        location = self.location(place)
        is_here = location.filename == self._main_file and not self._name_every_file
        if is_here and location.cell is not None:
            return f"line {location.lineno}"
        return self.naming.line(location)

    def is_one_cell(self, *places: Place) -> bool:
        """Whether all of them were reached from the watched code, with no other cell in between."""
        roots = {(place, *place.callers)[-1].location.filename for place in places}
        return roots == {self._main_file}

    def writer(self, write: Write) -> str:
        """The subject of a headline."""
        if write.place is None:
            return "Code that was not seen"
        if write.compiled:
            return f"The compiled `{write.compiled}`, called from {self.line(write.place)},"
        owner = write.place.owner
        if owner is not None and write.place.in_library:
            return f"{owner_name(owner)}, called from {self.line(write.place)},"
        line = self.line(write.place)
        return line if self.naming.is_by_path(write.place.location) else capitalised(line)

    def saver(self, saved: Saved) -> str:
        if saved.place is None:
            return f"{op_name(saved.op)} in an unwatched part" if saved.op else "an op"
        owner = saved.place.owner
        who = owner_name(owner) if owner and saved.place.in_library else op_name(saved.op)
        return f"{who} on {self.line(saved.place)}"

    def context(self, place: Place) -> list[str]:
        parts = []
        if place.owner is not None:
            parts.append(f"in {owner_name(place.owner)}")
        if place.iterations:
            parts.append(iteration(place))
        if place.callers:
            parts.append("called from " + ", ".join(map(self.line, place.callers[:MAX_LISTED])))
        return parts

    def mark(
        self,
        role: str,
        place: Place | None,
        *remarks: str,
        node: int | None = None,
        flag: Flag | None = None,
    ) -> list[Mark]:
        if place is None:
            return []
        own = "; ".join(filter(None, remarks))
        remark = "; ".join(filter(None, (own, *self.context(place))))
        return [Mark(role, place, remark, node, flag, own)]

    def saved_marks(self, saved: Saved) -> list[Mark]:
        part = "its result" if saved.is_result else "its input" if saved.slot else "a tensor"
        what = quoted(saved.name, part)
        remark = f"{op_name(saved.op)} keeps {what} at version {saved.version}"
        return self.mark("saved", saved.place, remark, node=saved.node)

    def chain_marks(self, chain: Sequence[AliasLink], write: Write) -> list[Mark]:
        """One row for each earlier line on which the memory got another name."""
        by_line: dict[Location, list[AliasLink]] = {}
        for link in chain:
            if write.place is None or link.place.location != write.place.location:
                by_line.setdefault(link.place.location, []).append(link)
        marks = []
        for links in by_line.values():
            ops = ", then ".join(op_name(link.op) for link in links)
            marks += self.mark("shared", links[0].place, f"{ops} made no copy")
        return marks

    def write_marks(
        self, writes: Sequence[Write], subject: str | None, also: Sequence[Saved] = ()
    ) -> list[Mark]:
        marks = []
        others = list(dict.fromkeys(s.name for s in also if s.name and s.name != subject))
        if writes and writes[0].name != subject:
            marks += self.chain_marks(writes[0].chain, writes[0])
        for write in writes:
            remarks = []
            if write.helper and not (write.place and write.place.owner):
                remarks.append(f"by {write.helper}()")
            if write.name and subject and write.name != subject:
                remarks.append(f"through `{write.name}`, which shares memory with `{subject}`")
            if write.compiled:
                remarks.append(f"inside the compiled `{write.compiled}`")
            if write.op is None and not write.compiled:
                remarks.append("outside torch, so no version moved")
            elif write.before and write.after and write.after.version is not None:
                before, after = write.before.version, write.after.version
                bypassed = any(link.op == "data" for link in write.chain)
                if bypassed or before == after:
                    remarks.append("the version did not move")
                else:
                    remarks.append(f"version {before} -> {after}")
            if others and write is writes[0]:
                remarks.append(f"also hits {listed(others)}")
            for mark in self.mark("written", write.place, *remarks, node=write.node):
                # `w.data[0] *= 2` is two writes, of which there is but one thing to say.
                if (mark.place.clock, mark.remark) not in [
                    (m.place.clock, m.remark) for m in marks
                ]:
                    marks.append(mark)
        return marks
