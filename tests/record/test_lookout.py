"""Findings as they happen, and a report on a run that then goes on."""

import math
import signal

import pytest
import torch

import inplace_magic
from inplace_magic.record import lookout
from inplace_magic.trace import Session

from .. import stored_cards
from ..example_cells import CASES, each, run

STARVED = """
    scale, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    for turn in range({}):
        canvas = torch.zeros(2)
        canvas.data.copy_(scale * 2)
        (canvas * w).sum().backward()
"""


@pytest.fixture
def announced(monkeypatch):
    """The findings as they are announced, with a survey and a whole report after each backward."""
    found, start = [], Session.start

    def start_looking(session, *args):
        session.look_out(lambda finding, recording: found.append(finding))
        session._recorder._run.events.backward_ends.add(lambda _: few_reports(session))
        start(session, *args)

    def few_reports(session):
        session.reports = getattr(session, "reports", 0) + 1
        if session.reports <= 3:
            session.so_far().to_json()

    monkeypatch.setattr(Session, "start", start_looking)
    monkeypatch.setattr(lookout, "SURVEY_SHARE", math.inf)
    return found


@pytest.mark.filterwarnings("ignore")
@each(
    case
    for case in CASES.values()
    if "compile" not in case.name and "range(" in "".join(case.cells)
)
def test_looking_changes_no_card_and_announces_no_false_alarm(shell, case, announced):
    watched = run(shell, case, "")
    said = [(finding.kind, finding.write) for finding in announced]
    assert set(said) <= {(finding.kind, finding.write) for finding in watched.alarms}
    if stored_cards.IS_COMPARABLE and "card" not in case.header:
        stored = stored_cards.stored_in(case.path.parent).get(case.name, "")
        assert stored_cards.text_of(watched) == stored


def test_a_verdict_of_the_end_is_announced_in_its_second_round(watched, announced, shell):
    shell.user_ns["announced"] = announced
    cell = STARVED.format(3) + "        counts.append(len(announced))"
    shell.user_ns["counts"] = counts = []
    assert watched(cell).finding.kind == "gradient-cut" and counts == [0, 1, 1]


CRITIC = """
    G, D, buffer = nn.Linear(2, 2), nn.Linear(2, 1), torch.zeros(4, 2)
    opt = torch.optim.SGD({})
    for turn in range(3):
        buffer.data.copy_(G(torch.randn(4, 2)).data)
        D(buffer).mean().backward()
        opt.step()
    raise KeyboardInterrupt
"""


def test_a_short_run_blames_a_cut_only_if_the_starved_were_due_to_be_trained(watched, announced):
    trace = watched(CRITIC.format("D.parameters()")).trace
    assert not (trace.findings or announced) and "too short to tell" in trace.gaps[0]
    run = watched(CRITIC.format("[*G.parameters(), *D.parameters()]"))
    assert run.finding.kind == announced[0].kind == "gradient-cut" and run.trace.complete


def test_a_mode_that_has_been_left_off_is_owned_up_to():
    with inplace_magic.watch() as trace:
        torch._C._pop_torch_function_stack()
        torch.ones(1).add_(1)
    assert not trace.complete


def test_an_error_is_announced_only_once_the_program_has_gone_on(watched, announced, shell):
    shell.user_ns["announced"] = announced
    run = watched("""
        y = torch.ones(2, requires_grad=True).exp()
        y += 1
        try:
            y.sum().backward()
        except RuntimeError:
            while_handled = len(announced)
        afterwards = len(announced)
    """)
    assert (run.ns["while_handled"], run.ns["afterwards"]) == (0, 1)


def test_the_progress_line_shows_what_has_been_found(watched, shell, monkeypatch):
    shown = []
    monkeypatch.setattr("inplace_magic.recorder.PROGRESS_AFTER_SECONDS", 0)
    monkeypatch.setattr("inplace_magic.notebook.output.has_frontend", lambda shell: True)
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, **_: shown.append(data))
    shell.user_ns["shown"] = shown
    cell = """
        ys = {"<b>": torch.ones(2, requires_grad=True).exp()}
        ys["<b>"].data += 1
        ys["<b>"].sum().backward()
        line = shown[-1]
    """
    line = watched(cell, "--view text").ns["line"]
    assert "error [silent-overwrite]: Line 3" in line["text/plain"]
    assert "&lt;b&gt;" in line["text/html"] and "Watched for" in line["text/html"]
    assert shown[-1] == {"text/html": "", "text/plain": ""}


def test_a_signal_handlers_error_reaches_the_program_from_inside_our_code(monkeypatch):
    def handler(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, handler)
    monkeypatch.setattr(
        "inplace_magic.record.capture.calls.Calls.after",
        lambda *_: signal.raise_signal(signal.SIGUSR1),
    )
    try:
        with pytest.raises(TimeoutError), inplace_magic.watch() as trace:
            torch.ones(2, requires_grad=True).exp()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert trace.complete
