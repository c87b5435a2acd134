"""Every example cell: watching changes nothing, the findings are exact, and the repair works."""

from functools import partial

import pytest
import torch

from . import stored_cards
from .example_cells import CASES, Said, each, run

pytestmark = pytest.mark.filterwarnings("ignore")
FAULTY = [case for case in CASES.values() if not case.is_clean]


@pytest.fixture(autouse=True)
def _without_inductor(case, monkeypatch):
    if case.name != "compile_standardise_input":  # only inductor has that fault
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


def check_against_plain_run(shell, case, options=""):
    plain, watched = run(shell, case), run(shell, case, options)
    assert watched.error == plain.error
    assert watched.tensors.keys() == plain.tensors.keys()
    for name, (values, version) in plain.tensors.items():
        assert watched.tensors[name][1] == version, name
        assert torch.equal(watched.tensors[name][0].nan_to_num(), values.nan_to_num()), name
    main = watched.main_finding(case)
    assert case.is_clean or main, str(watched.trace)
    others = [watched.said(finding) for finding in watched.trace.findings if finding is not main]
    marked = [
        Said(*mark.split(":"), place)
        for mark, places in case.marks.items()
        if ":" in mark
        for place in places
    ]
    assert sorted(others, key=str) == sorted(marked, key=str), str(watched.trace)
    return watched, main


def check_cured(shell, case, cells):
    repaired = run(shell, case, "", cells)
    assert not repaired.error and repaired.alarms == [], "".join(cells)
    return repaired


def check_against_twin(shell, case, repaired):
    if case.twin and "result" in repaired.tensors:
        twin = run(shell, case.twin)
        torch.testing.assert_close(repaired.result, twin.result, rtol=1e-4, atol=1e-6)


def check_against_run_as_meant(shell, case, repaired):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        meant = run(shell, case)
    assert not meant.error
    for name, (values, _) in meant.tensors.items():
        assert torch.allclose(repaired.tensors[name][0].double(), values.double(), atol=1e-5), name


@each(CASES.values())
def test_the_result_is_the_plain_one_and_the_cards_are_the_stored_ones(shell, case, request):
    watched, _ = check_against_plain_run(shell, case)
    text = "" if "card" in case.header else stored_cards.text_of(watched)
    if request.config.getoption("--store-cards"):
        stored_cards.store(case, text)
    elif stored_cards.IS_COMPARABLE:
        assert text == stored_cards.stored_in(case.path.parent).get(case.name, "")


@each(case for case in CASES.values() if case.is_clean)
def test_correct_code_stays_clean_with_no_step_kept(shell, case):
    shell.run_line_magic("config", "AutogradWatch.max_steps = 0")
    check_against_plain_run(shell, case)


@each(FAULTY)
def test_following_the_card_cures_it_with_no_step_kept(shell, case):
    shell.run_line_magic("config", "AutogradWatch.max_steps = 0")
    watched, finding = check_against_plain_run(shell, case)
    assert case.header.get("try", "") in finding.suggestion
    if finding.proposal is None:
        assert "cured" not in case.header, finding.message
        return
    for phrase in finding.proposal.description.split("; "):
        assert phrase[1:] in finding.suggestion
    repaired = check_cured(shell, case, watched.repaired(case, finding.proposal))
    if case.header.get("cured") == "as meant":
        check_against_run_as_meant(shell, case, repaired)
    elif "cured" in case.header:
        assert repaired.trace.findings == []
        assert eval(case.header["cured"], shell.user_ns), finding.proposal.cell
    check_against_twin(shell, case, repaired)


@each(case for case in FAULTY if case.twin)
def test_every_view_shows_the_finding(shell, case):
    trace = run(shell, case, "").trace
    assert trace.findings[0].headline in str(trace)
    assert "</svg>" in trace.to_html()
    assert trace.findings[0].kind in trace.to_json()


@each(case for case in FAULTY if "fix" in case.header)
def test_verified_repairs_work(shell, case):
    watched, finding = check_against_plain_run(shell, case, "--fix")
    fixes = [fix for fix in finding.fixes if fix.verified]
    assert fixes, str(watched.trace)
    check_against_twin(shell, case, check_cured(shell, case, watched.repaired(case, fixes[0])))
    for fix in fixes[1:]:
        check_cured(shell, case, watched.repaired(case, fix))
