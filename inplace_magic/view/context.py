"""Where a card's rows ran: in which module, in which iteration, and called from where."""

from __future__ import annotations

from itertools import takewhile

from ..findings.report import Recording
from ..findings.wording import MAX_LISTED, iteration, owner_name
from ..model import CULPRIT_ROLES, Finding, Mark, Owner, Place


class Context:
    """The module, iteration and callers of a card's rows, each of which is said only once."""

    def __init__(self, finding: Finding, recording: Recording) -> None:
        marks = finding.marks
        at_fault = [mark for mark in marks if mark.role in CULPRIT_ROLES]
        self._culprit = next((mark.place for mark in at_fault or marks), None)
        self._naming = recording.naming
        owners = filter(None, (mark.place.owner for mark in marks))
        self._said = {owner for owner in owners if owner_name(owner) in finding.headline}

    def of_culprit(self) -> str:
        if (place := self._culprit) is None:
            return ""
        parts = []
        if place.owner and place.owner not in self._said:
            parts.append(f"in {owner_name(place.owner)}")
        if place.iterations:
            parts.append(iteration(place))
        if place.callers:
            lines = list(dict.fromkeys(self._naming.line(p.location) for p in place.callers))
            more = f" and {len(lines) - MAX_LISTED} more" if len(lines) > MAX_LISTED else ""
            parts.append(f"called from {', '.join(lines[:MAX_LISTED])}{more}")
        return "; ".join(parts)

    def remark(self, mark: Mark) -> str:
        return "; ".join(filter(None, (mark.own_remark, *self._unlike_culprit(mark.place))))

    def _unlike_culprit(self, place: Place) -> list[str]:
        """What sets a row apart from the line at fault, and its own source does not show."""
        culprit, parts = self._culprit, []
        assert culprit is not None
        owner = place.owner
        if owner and place.in_library and owner != culprit.owner and owner not in self._said:
            self._said.add(owner)
            parts.append(f"in {_beside(owner, culprit.owner)}")
        if place.iterations != culprit.iterations[: len(place.iterations)]:
            parts.append(iteration(place))
        if place.function == culprit.function:
            for own, other in zip(place.callers, culprit.callers, strict=False):
                if own.location != other.location:
                    return [*parts, f"called from {self._naming.line(own.location)}"]
        return parts


def _beside(owner: Owner, other: Owner | None) -> str:
    """A module's name, without the start of its path if it has that in common with `other`."""
    own, others = owner.path.split("."), other.path.split(".") if other else []
    pairs = zip(own[:-1], others, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared < 2:
        return owner_name(owner)
    return f"`...{'.'.join(own[shared:])}` ({owner.class_name})"
