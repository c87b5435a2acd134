"""A copy for the op that saves. It changes no value, and every name still sees the write."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator

from ..facts import FUNCTION_SLOT, HOOK_SLOT, OUTSIDE_SLOT, Saved, Write
from ..model import Place
from ..source.document import Document, Documents
from ..source.edit import Edit, as_guesses
from ..source.expressions import (
    REFERENCES,
    in_place_method,
    inplace_flag,
    keyword,
    may_meet,
    reads_attribute,
)
from .clone import clone_arguments, clone_assigned, clone_each, clone_result
from .operands import (
    arguments,
    is_array,
    is_direct,
    is_on_memory,
    is_op,
    may_be_tensor,
    operands,
    reference_to_memory,
    roles_at,
    written_expression,
)
from .out_of_place import through_a_temporary

_POSITIONS = {
    **dict.fromkeys(("self", "input", "mat1"), 0),
    **dict.fromkeys(("other", "mat2", "vec", "tensor", "weight", "target", "exponent"), 1),
}
_INDEX_SLOTS = ("index", "indices", "mask")
_LAYERS = ("linear", "conv1d", "conv2d", "conv3d")


def happens_inside(write: Write, place: Place) -> bool:
    """Whether the call that saved also made the write, so that no line lies between them."""
    is_same_round = (
        write.place and write.place.iterations[: len(place.iterations)] == place.iterations
    )
    return bool(is_same_round) and any(
        frame.location == place.location and frame.span == place.span for frame in write.frames
    )


def copied_for_saver(code: Documents, saved: Saved, write: Write) -> Iterator[Edit]:
    """Edits that give the saving op a copy of its own."""
    place = saved.place
    if place is None or (write.in_backward and saved.slot == "tensors"):
        return  # a Function's backward would write the copy
    if saved.slot == OUTSIDE_SLOT:
        return
    doc = code.doc(place)
    is_attribute = saved.slot.startswith("ctx.")
    if (write.compiled or not is_direct(place)) and happens_inside(write, place):
        return
    if is_direct(place) and not (is_attribute or is_op(doc.operation(place), saved.op)):
        return
    if is_attribute:
        found = _attribute(doc, place, saved)
    elif saved.slot == HOOK_SLOT:
        found = _bound_to_hook(doc, place, saved)
    elif saved.slot == FUNCTION_SLOT:
        found = clone_arguments(doc, place, roles_at(saved.holders, place))
    elif saved.is_result:
        found = _result(code, place, saved)
    else:
        found = _operand(doc, place, saved, write)
    if saved.is_result and not is_direct(place) and _may_be_kept_inside(doc, place, write):
        found = iter(as_guesses(found))
    yield from (dataclasses.replace(edit, copies_save=True) for edit in found)


def _may_be_kept_inside(doc: Document, place: Place, write: Write) -> bool:
    """Whether a hook or the model may hold the call's result, and so would miss a write to a copy."""
    call, holders = doc.operation(place), write.holders
    callee = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
    names = [holder.name for holder in holders.of_memory or ()]
    return holders.has_forward_hooks or any(may_meet(name, callee) for name in names)


def _attribute(doc: Document, place: Place, saved: Saved) -> Iterator[Edit]:
    """An edit that keeps a clone in the attribute of `ctx`."""
    for statement in doc.statements_on(place):
        if isinstance(statement, ast.Assign) and isinstance(statement.value, REFERENCES):
            if reads_attribute(statement.targets[0], saved.slot.removeprefix("ctx.")):
                yield from clone_each(doc, [statement.value], roles_at(saved.holders, place))


def _bound_to_hook(doc: Document, place: Place, saved: Saved) -> Iterator[Edit]:
    """Edits that clone a hook's defaults, or the arguments of the call that makes it."""
    match arguments(doc.operation(place)):
        case [ast.Lambda(parameters)]:
            bound = [*parameters.defaults, *filter(None, parameters.kw_defaults)]
        case [ast.Call() as maker]:
            bound = arguments(maker)
        case _:
            bound = []
    roles = roles_at(saved.holders, place)
    yield from clone_each(doc, [part for part in bound if is_on_memory(part, roles)], roles)


def _is_layer(saved: Saved, place: Place) -> bool:
    """The line calls a module with no submodules, so that the op is all there is to the call."""
    return bool(saved.modules_deep == 1 and place.owner and place.owner.is_single)


def _is_in_place(node: ast.AST | None, place: Place) -> bool:
    if not is_direct(place):
        return place.is_in_place_layer
    flag = inplace_flag(node) if keyword(node, "inplace") else None
    return bool(in_place_method(node) or keyword(node, "out") or getattr(flag, "value", flag))


def _result_of_write(doc: Document, place: Place, saved: Saved, text: str) -> Iterator[Edit]:
    """The result is an older tensor, which other names may hold."""
    call, roles = doc.operation(place), roles_at(saved.holders, place)
    if isinstance(call, ast.Call) and (is_direct(place) or _is_layer(saved, place)):
        written = written_expression(doc, call, roles) if is_direct(place) else None
        written = written or next(iter(call.args), call)
        parts = list(ast.walk(written))
        if isinstance(written, REFERENCES) and not any(isinstance(n, ast.Call) for n in parts):
            if _is_in_place(call, place):
                yield through_a_temporary(doc, call, written, saved.op)
        elif roles and isinstance(doc.parent[call], ast.Assign):
            # An expression may have given a view, and `y = act(fc(y))` hides whether it has.
            is_new = not any(reference_to_memory(part, roles) for part in parts)
            if is_new:
                yield from clone_assigned(doc, place, text, roles)
    yield from as_guesses(clone_assigned(doc, place, text, roles))


def _result(code: Documents, place: Place, saved: Saved) -> Iterator[Edit]:
    doc = code.doc(place)
    text = f"Leave {saved.op}() its own copy of the result"
    node, roles = doc.operation(place), roles_at(saved.holders, place)
    if saved.by_write or _is_in_place(node, place):
        yield from _result_of_write(doc, place, saved, text)
        return
    if saved.slot == "result" and is_direct(place):
        yield from clone_result(doc, place, text)
    elif saved.slot == "result" and _is_layer(saved, place) and isinstance(node, ast.Call):
        yield doc.edit(text, doc.call_method(node))
    yield from clone_assigned(doc, place, text, roles)
    for caller in place.callers:  # the function may have kept it under another name too
        found = code.at(caller, clone_assigned, text, roles_at(saved.holders, caller))
        yield from as_guesses(found)
    yield from as_guesses(clone_result(doc, place, text))


def _operand(doc: Document, place: Place, saved: Saved, write: Write) -> Iterator[Edit]:
    node, roles = doc.operation(place), roles_at(saved.holders, place)
    given = operands(doc, node, roles) if is_direct(place) else arguments(node)
    is_write = isinstance(node, ast.AugAssign) or (is_direct(place) and in_place_method(node))
    if saved.by_write and not is_write:
        return
    written = given[0] if is_write and given else None
    parts = [
        p for p in given if p is not written and (may_be_tensor(p, roles) or is_array(p, roles))
    ]
    known = [part for part in parts if is_on_memory(part, roles) or is_array(part, roles)]
    by_slot = [part for part in _by_slot(node, given, saved, place) if part in parts]
    if write.is_parameter and not is_direct(place):
        by_slot = []
    # `a * a` saves one tensor twice.
    spellings = {ast.unparse(part) for part in known or by_slot}
    sure = [part for part in parts if ast.unparse(part) in spellings]
    if sure and not known and isinstance(node, ast.Subscript) and write.op is None:
        # NumPy wrote it, so the index may be an array as well as a tensor.
        copies = [(p, f"{doc.torch_name()}.as_tensor({doc.code(p)}).clone()") for p in sure]
        yield doc.edit("Index with a copy", *(doc.replace(*copy) for copy in copies))
    else:
        yield from clone_each(doc, sure, roles)
    for part in parts:
        yield from as_guesses(clone_each(doc, [part], roles))


def _by_slot(
    node: ast.AST | None, given: list[ast.expr], saved: Saved, place: Place
) -> list[ast.expr]:
    """The operands that the saved slot stands for, for when their variables were gone by the write."""
    position = _POSITIONS.get(saved.slot)
    if not is_direct(place):
        is_own = saved.slot not in ("self", "input", "mat1", "target", "indices")
        if is_own or not _is_layer(saved, place):  # its weights are no argument
            return []
    if named := keyword(node, saved.slot):
        return [named.value]
    by_name = [part.value for part in getattr(node, "keywords", ())]
    if len(given) == 1:
        return given
    given = [part for part in given if part not in by_name]
    if saved.op.strip("_") == "matmul":  # it may swap its factors
        return given
    if saved.slot == "condition" and isinstance(node, ast.Call):
        return arguments(node)[:1]
    if saved.slot in _INDEX_SLOTS and isinstance(node, ast.Call):
        return given[:1] if saved.op == "embedding" else given[1:] if len(given) == 2 else []
    if position is not None and given and (len(given) == 2 or saved.op in _LAYERS or not position):
        return given[position : position + 1]
    return []
