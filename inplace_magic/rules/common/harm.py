"""What to say of the gradients that an overwrite has spoilt."""

from __future__ import annotations

import math

from ...facts import Harm, Unmeasured
from ...findings.wording import Wording, listed
from ...model import Severity

MAX_ROWS = 6
_WHY_UNMEASURED = {
    Unmeasured.BUDGET: "that takes more memory than `{budget}` allows",
    Unmeasured.NO_COPY: "the old values were gone by the time that backward read them",
    Unmeasured.RECOMPUTED: "a checkpointed block would have to run once more",
    Unmeasured.OPAQUE: "it passes through code that cannot be run a second time",
    Unmeasured.RAISED: "backward raised first",
}


def _worst_first(harm: Harm) -> list[tuple[str, float | None]]:
    """Each gradient and its error. Those that differ only by rounding go by name."""

    def rank(item: tuple[str, float | None]) -> tuple[float, str]:
        name, error = item
        return (math.inf, "") if error is None else (-float(f"{error:.4g}"), name)

    return sorted(harm.off_by.items(), key=rank)


def severity(harm: Harm) -> Severity:
    """An error if a gradient was measured to be wrong, else a warning."""
    return Severity.ERROR if harm.is_measured else Severity.WARNING


def consequence(harm: Harm) -> str:
    """The end of a headline, such as "the gradient of `w` is wrong"."""
    hit = [name for name, error in _worst_first(harm) if error or not harm.is_measured]
    named = [name for name in hit if name not in harm.unnamed]
    is_plural = len(hit) > 1
    verb = "may be" if not harm.is_measured else "are" if is_plural else "is"
    if not named:
        return f"{f'{len(hit)} gradients' if is_plural else 'a gradient'} {verb} wrong"
    return f"the gradient{'s' * is_plural} of {listed(named, len(hit))} {verb} wrong"


def remark(harm: Harm, wording: Wording) -> str:
    """How far off the worst gradient is, or why that is not known."""
    name, error = _worst_first(harm)[0]
    if error is None:
        why = _WHY_UNMEASURED[harm.why_unmeasured or Unmeasured.OPAQUE]
        why = why.format(budget=wording.naming.setting("copy_budget_mb"))
        return f"could not measure how far off the gradient is: {why}"
    subject = "the gradient" if name in harm.unnamed else f"the gradient of `{name}`"
    if math.isinf(error):
        return f"{subject} should be zero or finite, and is not"
    return f"{subject} is off by {_amount(error)}"


def table(harm: Harm) -> tuple[tuple[str, ...], ...]:
    """Each gradient and how far off it is, worst first. One gradient needs no table."""
    items = _worst_first(harm)
    if len(items) < 2 or not harm.is_measured:
        return ()
    shown = items if len(items) <= MAX_ROWS else items[: MAX_ROWS - 1]
    rows = [(name if name in harm.unnamed else f"`{name}`", _amount(e)) for name, e in shown]
    if rest := [error for _, error in items[len(shown) :]]:
        worst = _amount(rest[0])
        if rest[0] is not None:
            worst = f"at most {worst}" + (", or not measured" if None in rest else "")
        rows.append((f"{len(rest):,} more", worst))
    return ("gradient of", "off by"), *rows


def _amount(error: float | None) -> str:
    if error is None:
        return "not measured"
    if math.isinf(error):
        return "an infinite factor"
    return f"{error:,.0f} times its size" if error >= 10 else f"{float(f'{error * 100:.3g}'):g}%"
