"""Finds the line that gave several elements of a tensor one address."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FunctionType

from torch import Tensor

from ...compat.op_table import EXPANDS
from ...facts import AliasLink
from ...record.program.paths import Access, Path
from ...record.program.user_code import is_library_function
from ...record.state.memory import Memory
from ...record.state.names import lookup
from ...record.state.run import Run
from ...source.document import Document, document
from ...source.edit import Edit, OwnMemory
from ...source.expressions import callee_name, references


def expansion_of(run: Run, tensor: Tensor, memory: Memory) -> tuple[AliasLink | None, str | None]:
    """The op that expanded a tensor, and its attribute if an `__init__` from before the run did."""
    if link := _expanded_by(tensor, memory):
        return link, None
    return _expanded_in_init(run, memory)


def for_live_objects(edits: Iterable[Edit], attribute: str | None) -> Iterator[Edit]:
    """The edits, each also for the objects whose `__init__` has already set that attribute."""
    for edit in edits:
        yield (
            replace(edit, live=OwnMemory(edit.replacements[0][0], attribute)) if attribute else edit
        )


def _expanded_in_init(run: Run, memory: Memory) -> tuple[AliasLink, str] | tuple[None, None]:
    """The call in an `__init__` that expands an attribute on this memory, and its name."""
    for namespace, path, _ in run.names.candidates(memory, search=True):
        if not path.links or path.links[-1][0] is not Access.ATTRIBUTE:
            continue
        owner, name = lookup((namespace, Path(path.root, path.links[:-1]))), path.links[-1][1]
        for kind in type(owner).__mro__:
            init = vars(kind).get("__init__")
            if type(init) is FunctionType and not is_library_function(init):
                doc = document(run.user_code.source(init.__code__.co_filename))
                if call := _expanding_call(doc, kind.__name__, name):
                    return AliasLink(callee_name(call), doc.place_of(call)), name
    return None, None


def _expanding_call(doc: Document, class_name: str, attribute: str) -> ast.Call | None:
    """The call that expands what a class's `__init__` keeps as an attribute, if just one does."""
    classes = (n for n in doc.parent if isinstance(n, ast.ClassDef) and n.name == class_name)
    inits = [n for kind in classes for n in kind.body if getattr(n, "name", None) == "__init__"]
    values = {name: value for init in inits for name, value in _bindings(init)}
    if (value := values.get(f".{attribute}")) is None:
        return None
    parts = [value, *(values[name] for name in references(value) if name in values)]
    calls = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call))
    found = [call for call in calls if callee_name(call) in EXPANDS]
    return found[0] if len(found) == 1 else None


def _bindings(function: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each name that a function binds, with its value. An attribute has a dot before it."""
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)], value):
                yield name, value
            case ast.Assign([ast.Attribute(attr=name)], value):
                yield f".{name}", value
            case ast.Call(args=[ast.Constant(str(name)), value, *_]):  # as `register_buffer` does
                yield f".{name}", value


def _expanded_by(tensor: Tensor, memory: Memory) -> AliasLink | None:
    """The op that expanded this tensor, or failing that any other on its memory."""
    aliases = filter(None, (memory.alias_of(tensor), *(memory.aliases or {}).values()))
    links = (link for alias in aliases for link in alias.lineage() if link.op in EXPANDS)
    return next((link.evidence() for link in links), None)
