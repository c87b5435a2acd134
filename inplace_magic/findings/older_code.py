"""The advice for a finding whose code the user has since defined again."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..facts import OlderObject, OlderVariable, Redefined
from ..model import Finding, Place, Source
from ..source.definitions import do_the_same, has_line
from ..source.edit import Edit
from .evidence import evidence_of
from .report import Recording
from .wording import listed

MAX_LINES = 4  # for the modules of one class; more get a loop


def is_to_older_text(edit: Edit, recording: Recording) -> bool:
    """Whether an edit changes a definition that the user has since replaced."""
    text, source = edit.source.text, edit.source
    lines = {source.users_line(text.count("\n", 0, at) + 1) for at, _, _ in edit.replacements}
    # New lines after the last one of a function begin on the line below it.
    lines |= {
        source.users_line(text.count("\n", 0, at))
        for at, end, new in edit.replacements
        if at == end and new[:1].isspace() and new.endswith("\n")
    }
    return any(
        each.has_new_text and each.function_at(source.filename, line)
        for each in _definitions(recording.older_variables)
        for line in lines
    )


def _definitions(variables: Iterable[OlderVariable]) -> list[Redefined]:
    return [each for v in variables for held in v.objects for each in held.definitions]


class Outdated:
    """The variables whose older code has a part in one finding. It is false if there are none."""

    def __init__(self, finding: Finding, recording: Recording) -> None:
        self._recording = recording
        self._write = evidence_of(finding).write.place
        marked = [mark.place for mark in finding.marks]
        self._places = [place for mark in marked for place in (mark, *mark.callers)]
        self._paths = {place.owner.path for place in self._places if place.owner}
        found = [v for v in recording.older_variables if any(map(self._has_part, v.objects))]
        # Another model of the same class had no part in it.
        running = [v for v in found if any(map(self._was_running, v.objects))]
        self._variables = [v for v in found if not (running and v.is_module) or v in running]
        self._objects = [o for v in self._variables for o in v.objects if self._has_part(o)]
        self._objects.sort(key=lambda held: not self._has_line(held, [self._write]))
        self._definitions = list({d: None for held in self._objects for d in held.definitions})
        self._definitions.sort(key=lambda each: not _functions(each, [self._write]))

    def __bool__(self) -> bool:
        return bool(self._variables)

    def _was_running(self, held: OlderObject) -> bool:
        return any(f"{path}.".startswith(f"{held.path}.") for path in self._paths)

    def _has_line(self, held: OlderObject, places: Sequence[Place | None]) -> bool:
        return any(_functions(each, places) for each in held.definitions)

    def _has_part(self, held: OlderObject) -> bool:
        # A `Sequential` of the user's has no line in it but those that build its layers.
        return self._has_line(held, self._places) or (self._was_running(held) and not held.update)

    def replaces(self, edits: Sequence[Edit]) -> bool:
        """Whether the cure lies in the older code, so that an edit to that text is of no use."""
        if not any(each.has_new_text for each in self._definitions):
            return False
        if any(is_to_older_text(edit, self._recording) for edit in edits):
            return True
        write = self._write
        if write and write.in_library and not self.is_unchanged:  # a layer that it has built
            return True
        return self._has_write

    @property
    def _has_write(self) -> bool:
        return any(self._has_line(held, [self._write]) for held in self._objects)

    @property
    def is_worth_a_remark(self) -> bool:
        """Whether it may matter beside an edit that is still of use."""
        return self._has_write or not self.is_unchanged

    @property
    def is_unchanged(self) -> bool:
        """Whether all of the older code that has a part in the finding is in the newer text too."""
        return all(
            each.builds_alike
            and do_the_same(each.old, each.new, each.name, _functions(each, self._places))
            for each in self._definitions
        )

    def in_newer_text(self, edits: Sequence[Edit]) -> list[Edit]:
        """The same edits to the newer cells. None at all, if one does not fit there."""
        moved = []
        for edit in edits:
            newer = [d.new for d in self._definitions if d.old.filename == edit.source.filename]
            if not is_to_older_text(edit, self._recording):
                moved.append(edit)
            elif newer and (fitted := _moved(edit, newer[0])):
                moved.append(fitted)
            else:
                return []
        return moved

    def origin(self) -> str:
        """The sentence that says what was built from which text."""
        naming, first = self._recording.naming, self._definitions[0]
        holders = [held for held in self._objects if first in held.definitions]
        holders = [held for held in holders if held.is_instance] or holders
        names, is_one = listed([held.name for held in holders]), len(holders) == 1
        verb = "still holds" if is_one else "still hold"
        if holders[0].is_instance:
            verb = "was built from" if is_one else "were built from"
        old, new = naming.file(first.old), naming.file(first.new)
        if old == new:
            since = "run again" if first.old.cell else "reloaded"
            return f"{names} {verb} an older `{first.name}`, from before {new} was {since}."
        return f"{names} {verb} an older `{first.name}`: that of {old}, and not that of {new}."

    def still_needs(self) -> str:
        """The start of the advice for a newer text that has the same fault."""
        first = self._definitions[0]
        return f"{self._recording.naming.file(first.new)} has the same fault, so mend it there."

    def doubt(self) -> str:
        """A sentence for a newer text that has changed, but not in the line at fault."""
        for each in self._definitions:
            if self._write and _functions(each, [self._write]) and not self._write.in_library:
                text = self._write.location.source
                if text and each.is_text_known and has_line(each.new, each.name, text):
                    where = self._recording.naming.file(each.new)
                    return f"{where} still has `{text}`, so watch whether the fault is gone."
        return ""

    def renewal(self) -> str:
        """How to give the variables the newer code, as Python that can be pasted."""
        rebuilt = [v for v in self._variables if v.built]
        lines = [line for v in self._variables if v not in rebuilt for line in _updating(v)]
        if not rebuilt:
            lead = "To use the new code with the same weights and optimizer, run:"
            return lead + _block(lines)
        lines += [line for v in rebuilt for held in v.objects for line in held.preparation]
        for variable in rebuilt:
            lines += _rebuilding(variable)
        names = listed([variable.name for variable in rebuilt])
        lead = f"The new code may build it in another way, so build {names} again"
        after = ""
        if any(line.endswith("(...)") for variable in rebuilt for line in variable.built):
            after += "Put your own arguments for `...`. "
        if others := [variable.name for variable in rebuilt if not variable.is_module]:
            after += f"First save what you need from {listed(others)}, which starts afresh. "
        if any(variable.is_module for variable in rebuilt):
            lead += ", and copy each weight whose name and shape are the same"
            after += "Then set it up as before (device, frozen layers), and make a new optimizer: "
            after += "the old one holds the old parameters."
        return f"{lead}:{_block(lines)}{after}".rstrip(" ")


def _functions(definition: Redefined, places: Sequence[Place | None]) -> set[str]:
    """The names of a definition's functions that these places are in."""
    locations = [place.location for place in places if place]
    return set(filter(None, (definition.function_at(at.filename, at.lineno) for at in locations)))


def _block(lines: list[str]) -> str:
    return (
        "".join(f"\n    {line}" for group in dict.fromkeys(lines) for line in group.split("\n"))
        + "\n"
    )


def _updating(variable: OlderVariable) -> list[str]:
    """The statements that give each object its newer code. One may have several lines."""
    lines: list[str] = []
    part = variable.spare_for_part
    for held in variable.objects:
        alike = sum(other.new_class == held.new_class for other in variable.objects)
        if held.new_class and variable.is_module and alike > MAX_LINES:
            lines += held.preparation
            lines.append(
                f"for {part} in {variable.name}.modules():\n"
                f"    if repr(type({part})) == repr({held.new_class}):\n"
                f"        {part}.__class__ = {held.new_class}"
            )
        else:
            lines += held.update
    return lines


def _rebuilding(variable: OlderVariable) -> list[str]:
    name, weights = variable.name, variable.spare_for_weights
    built = "\n".join(variable.built)
    if not variable.is_module:
        return [built]
    return [
        f"{weights} = {name}.state_dict()\n{built}\n{name}.load_state_dict({weights}, strict=False)"
    ]


def _moved(edit: Edit, newer: Source) -> Edit | None:
    """The edit for another text, in which the lines that it changes are the same."""
    old, changes = edit.source, []
    blocks = difflib.SequenceMatcher(None, old.lines, newer.lines, False).get_matching_blocks()
    for start, end, code in edit.replacements:
        for before, after, size in blocks:
            first, last = _offset(old, before), _offset(old, before + size)
            if size and first <= start and end <= last:
                shift = _offset(newer, after) - first
                changes.append((start + shift, end + shift, code))
                break
        else:
            return None
    return replace(edit, source=newer, replacements=tuple(changes), live=None)


def _offset(source: Source, index: int) -> int:
    return sum(len(line) + 1 for line in source.lines[:index])
