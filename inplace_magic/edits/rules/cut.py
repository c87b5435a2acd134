"""A write that autograd did not record has cut a gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...facts import Cutter, GradientCut, Write
from ...model import Place
from ...source.expressions import keyword
from .. import forms, reorder, tracking
from ..code import Documents, as_guesses, on_purpose
from ..document import Check, Document, Edit
from ..sharing import Safety, WriteSafety
from ..syntax import is_direct
from . import unwritten


def edits(cut: GradientCut, code: Documents) -> Iterator[Edit]:
    write, place = cut.write, cut.write.place
    if place is None:
        return iter(())
    sharing = WriteSafety(code, write, place)
    if cut.cutter is Cutter.UNRECORDED:
        found = _recorded(write, place, sharing, code)
    elif cut.cutter is Cutter.LOST_HOOK:
        elsewhere = unwritten.recomputed(code, write) + unwritten.cloned_first(code, write)
        found = sharing.labelled(elsewhere, Safety.SURE, Safety.LIKELY)
    else:
        found = code.at(place, _collective, write)
    starved = ", ".join(f"`{name}`" for name in cut.starved) or "the parameters behind it"
    return on_purpose(found, Check.FIRST_LOSS, f"Gradients now reach {starved}.")


def _recorded(write: Write, place: Place, sharing: WriteSafety, code: Documents) -> Iterator[Edit]:
    if not is_direct(place):
        yield from code.at(place, reorder.functional_call)
        return
    if write.is_parameter:  # a leaf refuses a recorded write
        yield from code.at(place, tracking.parameter_replaced, write)
    dropped = [e for e in code.at(place, tracking.data_removed, write) if e.replacements]
    if write.grad_enabled:
        rebound = list(code.at(place, forms.out_of_place, write, True))
        for copy in unwritten.cloned_first(code, write) if dropped else ():
            text = f"Drop `.data`, and {copy.description[0].lower()}{copy.description[1:]}"
            rebound.append(copy.joined(dropped[0], text))
        if not (write.is_parameter and sharing.writes_a_member):
            yield from sharing.labelled(rebound, Safety.SURE, Safety.LIKELY)
        yield from as_guesses(dropped) if write.is_parameter else dropped
        yield from sharing.as_guesses(rebound)
        return
    enabled = code.at(place, tracking.within, "enable_grad", "Let autograd record this write")
    yield from as_guesses(enabled) if write.is_parameter or dropped else enabled


def _collective(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    call, statement = doc.operation(place), doc.statement(place)
    if not (isinstance(call, ast.Call) and isinstance(statement, ast.Expr) and is_direct(place)):
        return
    if statement.value is not call or keyword(call, "async_op") or not call.args:
        return
    first, torch = doc.code(call.args[0]), doc.torch_name()
    if write.op == "all_gather" and len(call.args) > 1:
        group = (
            call.args[2] if len(call.args) > 2 else getattr(keyword(call, "group"), "value", None)
        )
        home = doc.code(call.func.value) if isinstance(call.func, ast.Attribute) else None
        rank = f"{home or f'{torch}.distributed'}.get_rank({doc.code(group) if group else ''})"
        line = f"{first}[{rank}] = {doc.code(call.args[1])}"
        text = "Put this rank's own tensor back, with its history"
        yield doc.edit(text, doc.insert_after(statement, line))
    elif write.op == "all_reduce" and isinstance(call.args[0], ast.Name):
        yield doc.edit(
            "Use the `all_reduce` that autograd records",
            doc.insert_before(statement, "import torch.distributed.nn as dist_nn"),
            doc.replace(call.func, f"{first} = dist_nn.all_reduce"),
        )
