"""Whether a trial computed what the user meant. Making the error vanish is not enough."""

from __future__ import annotations

from ..edits import Check
from ..record.results import Results, Sketch

PASSED = {
    Check.EVERYTHING: "It runs clean, with the values and gradients of a run in which nothing "
    "saved was overwritten.",
    Check.LOSSES_AND_GRADIENTS: "It runs clean, with the same losses and gradients.",
    Check.FIRST_LOSS: "It runs clean, with the same values up to the first loss.",
    Check.NOTHING: "It runs clean.",
}


def _all_among(wanted: list[Sketch], found: list[Sketch]) -> bool:
    """An edit can change the order in which backward meets the leaves."""
    remaining = list(found)
    for item in wanted:
        match = next((other for other in remaining if item.matches(other)), None)
        if match is None:
            return False
        remaining.remove(match)
    return True


def _same(meant: list[list[Sketch]], actual: list[list[Sketch]]) -> bool:
    return len(meant) == len(actual) and all(map(_all_among, meant, actual))


def changed_variables(meant: Results, actual: Results) -> list[str]:
    return [
        name
        for name, wanted in meant.variables.items()
        if name not in actual.variables or not wanted.matches(actual.variables[name])
    ]


def difference(meant: Results, actual: Results, check: Check, spared: set[str]) -> str | None:
    """What differs, in words. `spared` names the tensors that may differ under a weaker check."""
    if check is Check.NOTHING:
        return None
    if check is Check.FIRST_LOSS and meant.losses:
        return None if _same(meant.losses[:1], actual.losses[:1]) else "It computes another loss."
    if not _same(meant.losses, actual.losses):
        return "It computes another loss."
    if not _same(meant.gradients, actual.gradients):
        return "It computes other gradients."
    for name in changed_variables(meant, actual):
        was_hit = name in spared or (bool(meant.losses) and meant.variables[name].was_written)
        if check is Check.EVERYTHING or not was_hit:
            return f"It leaves other values in `{name}`."
    return None
