"""`--advise`: says where in place is safe and what it saves, then measures the whole set."""

from __future__ import annotations

import statistics

from ..facts import CallKey, ElementwiseSite, Hindrance, Obstacle
from ..findings.report import Report
from ..findings.wording import Wording, op_name
from ..model import Advice, Comparison, Profile, Severity
from ..source.edit import Check
from ..trials.program import TrialError
from ..trials.results import Results
from ..trials.runner import Trials
from . import jobs
from .verdict import Reference, Standard

Switch = list[tuple[ElementwiseSite, Advice]]  # the sites that one `inplace` flag would change

TIMED_RUNS = 5
SCOPE = "This advice holds for this run, in eager mode; a compiler fuses such ops by itself."
_HINDRANCES = {
    Hindrance.NO_FORM: "It has no in-place form.",
    Hindrance.LEAF: "Its input is a leaf that requires grad.",
    Hindrance.PROTECTED: "Its input is a protected view or tensor, which PyTorch refuses to write.",
    Hindrance.OWN_INPUT: "Its own backward needs the input that it would overwrite.",
    Hindrance.CALLERS: "Its input is the caller's tensor, which would change.",
    Hindrance.SAVED: "{who} saved its input for backward.",
    Hindrance.READ_LATER: "Its input is read again later, by {who}.",
    Hindrance.KEPT: "Its input's memory is kept, as by a NumPy array, a `.detach()` or a list.",
    Hindrance.WRITTEN_LATER: "In place it would save its result, which {who} then overwrites.",
}


def add_advice(report: Report, trials: Trials) -> None:
    wording = Wording(report.recording.main_file, report.recording.naming)
    sites = report.recording.sites
    rows = [_row(site, report, wording) for site in sites]
    report.advice = rows
    switches = _switches(sites, rows)
    for switch in switches:
        _judge_as_one(switch, wording)
    chosen = _compatible(switches)
    if not sites:
        report.comparison = Comparison("No activation, dropout or element-wise update ran.")
    elif report.recording.ended_by:
        remark = "The cell did not finish, so later uses are unknown and nothing was measured."
        report.comparison = Comparison(f"{remark} {SCOPE}")
    else:
        try:
            chosen = _proven(chosen, trials)
            report.comparison = _measure(chosen, trials)
        except TrialError as error:
            report.comparison = Comparison(f"Not measured, nor checked as a set. {error} {SCOPE}")
    for row in rows:
        row.recommended = any(row is other for switch in chosen for _, other in switch)
        if row.safe and not row.inplace and row.bytes_saved and not row.recommended:
            row.reason = "Safe alone, but not together with the other changes."


def _hindered(obstacle: Obstacle, wording: Wording) -> str:
    who = op_name(obstacle.op or "")
    if (place := obstacle.place) is not None:
        who = f"{who} in `{place.owner.path}`" if place.owner and place.in_library else who
        who += f" on {wording.line(place)}"
    return _HINDRANCES[obstacle.hindrance].format(who=who)


def _row(site: ElementwiseSite, report: Report, wording: Wording) -> Advice:
    place = site.place
    saved = site.output_bytes - site.copied_bytes
    safe = site.obstacle is None
    if site.inplace:
        harmed = [
            finding
            for finding in (*report.findings, *report.ignored)
            if finding.severity is not Severity.NOTE
            for mark in finding.marks
            if mark.role == "written"
            and (mark.place.location, mark.place.span, mark.place.owner)
            == (place.location, place.span, place.owner)
        ]
        safe = not harmed
        reason = harmed[0].headline if harmed else "It needs no new tensor."
    elif site.obstacle is not None:
        reason = _hindered(site.obstacle, wording)
    else:
        reason = "Nothing needs its input afterwards."
    if safe and site.copied_bytes:
        reason = (
            f"It {'saves' if site.inplace else 'would save'} nothing: autograd copies the input."
        )
    if not site.has_run:
        safe, reason = False, "It did not run, as in eval mode. Run it in train mode to check it."
    name = place.owner.path if place.owner and place.in_library else site.op
    if place.owner and place.in_library and not place.owner.is_single:
        name = f"{name}: {site.op}"  # one part of, say, a TransformerEncoderLayer
    module = place.owner.path if place.owner and not place.in_library else None
    saves = saved if safe else 0
    return Advice(
        place.location,
        name,
        site.inplace,
        safe,
        reason,
        saves,
        site.op,
        module,
        len(site.calls),
        checked=site.has_run,
    )


def _switches(sites: list[ElementwiseSite], rows: list[Advice]) -> list[Switch]:
    switches: dict[object, Switch] = {}
    for site, row in zip(sites, rows, strict=True):
        owner = site.place.owner if site.place.in_library else None
        switches.setdefault((owner, site.op) if owner else id(site), []).append((site, row))
    return list(switches.values())


def _judge_as_one(switch: Switch, wording: Wording) -> None:
    """Give all the uses of one switch the same verdict.

    A module has one flag, so it is safe only if all its uses are.
    """
    unsafe = next((site for site, row in switch if row.checked and not row.safe), None)
    for site, row in switch:
        if unsafe is not None and row.safe and site.place.owner is not None:
            row.safe, row.bytes_saved = False, 0
            row.reason = (
                f"This use alone would be safe, but `{site.place.owner.path}` has one flag, and "
                f"its use on {wording.line(unsafe.place)} is not. Split it into two modules."
            )


def _compatible(switches: list[Switch]) -> list[Switch]:
    """The switches that can be turned on together.

    In place, LeakyReLU saves its result, which a following in-place dropout would overwrite.
    """
    chosen: list[Switch] = []
    taken: set[CallKey] = set()
    for switch in switches:
        clashes = {call for site, _ in switch for call in site.clashes}
        is_open = all(row.safe and not row.inplace for _, row in switch)
        if is_open and any(row.bytes_saved for _, row in switch) and taken.isdisjoint(clashes):
            chosen.append(switch)
            taken.update(site.calls[0] for site, _ in switch)
    return chosen


def _calls(switches: list[Switch]) -> frozenset[CallKey]:
    return frozenset(call for switch in switches for site, _ in switch for call in site.calls)


def _proven(chosen: list[Switch], trials: Trials) -> list[Switch]:
    if not chosen:
        return []

    def as_written() -> Results:
        outcome = trials.run("the cell as written", jobs.with_changes, frozenset())
        if outcome.error is not None:
            raise TrialError(f"Run again, the cell fails with {outcome.error}.")
        return outcome.results

    written = Reference(as_written(), as_written)

    def works(switches: list[Switch]) -> bool:
        changed = trials.run("the cell with the changes", jobs.with_changes, _calls(switches))
        # An input that nothing reads again may now hold the result.
        inputs = {name for name, value in changed.results.variables.items() if value.was_written}
        standard = Standard(Check.LOSSES_AND_GRADIENTS, inputs)
        return not (changed.error or written.verdict(changed.results, standard).problem)

    if works(chosen):
        return chosen
    proven: list[Switch] = []
    for switch in chosen:
        if works([*proven, switch]):
            proven.append(switch)
    return proven


def _measure(chosen: list[Switch], trials: Trials) -> Comparison:
    variants = [frozenset(), _calls(chosen)] if chosen else [frozenset()]
    peaks = [trials.run("measuring memory", jobs.peaks, calls) for calls in variants]
    rounds: list[list[float]] = []
    try:
        while len(rounds) < TIMED_RUNS:
            rounds.append([trials.run("timing", jobs.seconds, calls) for calls in variants])
    except TrialError:
        if len(rounds) < 2:
            raise
    profiles = [
        Profile(
            None if by_line is None else max(by_line.values(), default=0),
            by_line or {},
            statistics.median(times),
            (max(times) - min(times)) / 2,
            len(times),
        )
        for by_line, times in zip(peaks, zip(*rounds, strict=True), strict=True)
    ]
    remark = f"Times are medians of {len(rounds)} runs on one thread, ± half their range."
    if None in peaks:
        remark += " Peak memory was not measured: this device does not report it to the profiler."
    if not chosen:
        return Comparison(f"There is no change to recommend. {remark} {SCOPE}", profiles[0])
    before, after = profiles
    if abs(before.seconds - after.seconds) <= before.seconds_spread + after.seconds_spread:
        remark += " Their difference is within the noise."
    checked = "Run with all the recommended changes, the cell gave the same results."
    return Comparison(f"{checked} {remark} {SCOPE}", before, after)
