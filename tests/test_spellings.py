"""A cell gets the same findings when it is written in another way that means the same."""

import ast
import random
import re
import textwrap
from dataclasses import replace

import pytest
import torch

from .example_cells import CASES, each, run

pytestmark = pytest.mark.filterwarnings("ignore")
METHODS = {"+": "add_", "-": "sub_", "*": "mul_", "/": "div_"}
UNRELATED = """\
import time
began = time.perf_counter()
def never_called(env, other):
    env.step()
    other.zero_grad()
"""


def in_a_function(cell):
    return f"def main():\n    global result\n{textwrap.indent(cell, '    ')}main()\n"


def beside_unrelated_code(cell):
    return UNRELATED + cell


def sharing_its_line(cell):
    return re.sub(r"(?m)^( *)(\w.*[^:])(  # .*@write.*)$", r"\1spare = 0; \2; spare = 1\3", cell)


def as_a_method_call(cell):
    def call(match):
        indent, target, operator, value, marks = match.groups()
        return f"{indent}{target}.{METHODS[operator]}({value}){marks}"

    return re.sub(r"(?m)^( *)([\w.]+) ([-+*/])= (.+?)(  # .*@write.*)$", call, cell)


def respelled(case):
    """The case in one other spelling that applies to it, drawn with its name as the seed."""
    *earlier, cell = case.marked
    spellings = [beside_unrelated_code, sharing_its_line, as_a_method_call]
    if "after" not in case.header:  # those assign to globals, and leave results in them
        spellings.append(in_a_function)
    random.Random(case.name).shuffle(spellings)
    for spelling in spellings:
        other = spelling(cell)
        try:
            ast.parse(other)
        except SyntaxError:
            continue
        if other != cell:
            yield replace(case, marked=[*earlier, other])


def ends_alike(one, other):
    results = [outcome.tensors.get("result", [torch.zeros(0)])[0] for outcome in (one, other)]
    return one.error == other.error and torch.equal(*(each.nan_to_num() for each in results))


@each(case for case in CASES.values() if ".fixed" not in case.name and "compile" not in case.name)
def test_the_findings_do_not_depend_on_the_spelling(shell, case):
    plain = run(shell, case)
    variant = next((v for v in respelled(case) if ends_alike(plain, run(shell, v))), None)
    if variant is None:
        pytest.skip("no other spelling of it means the same")
    watched = run(shell, variant, "")
    main = watched.main_finding(variant)
    assert case.is_clean or main, f"{variant.cells[-1]}\n{watched.trace}"
    others = [watched.said(alarm) for alarm in watched.alarms if alarm is not main]
    assert all(
        said.write in variant.marks.get(f"{said.severity}:{said.kind}", ()) for said in others
    )


@each(case for case in CASES.values() if "cured" in case.header and "after" in case.header)
def test_unrelated_code_does_not_change_the_edit(shell, case):
    variant = replace(case, marked=[*case.marked[:-1], beside_unrelated_code(case.marked[-1])])
    usual, other = (run(shell, each, "").main_finding(each).proposal for each in (case, variant))
    assert other.cell == UNRELATED + usual.cell


@each(case for case in CASES.values() if "cured" in case.header and "after" in case.header)
def test_an_edit_to_a_shared_line_cures_it_too(shell, case):
    variant = replace(case, marked=[*case.marked[:-1], sharing_its_line(case.marked[-1])])
    watched = run(shell, variant, "")
    proposal = watched.main_finding(variant).proposal
    if proposal is None:
        pytest.skip("its edit needs whole lines")
    repaired = run(shell, variant, "", watched.repaired(variant, proposal))
    assert not repaired.error and repaired.trace.findings == [], proposal.cell
    assert eval(case.header["cured"], shell.user_ns), proposal.cell
