"""`overlap-write`: PyTorch refused a write whose target overlaps itself or its source.

torch.ones(1).expand(3).add_(1)
t[1:] += t[:-1]
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FunctionType

from torch import Tensor

from ..compat.errors import RefusalReason
from ..compat.op_table import EXPANDS
from ..facts import AliasLink, Write
from ..findings.wording import Wording
from ..model import Kind, Place
from ..record.program.paths import Access, Path
from ..record.program.user_code import is_library_function
from ..record.state.memory import Memory, memory_of, overlaps_itself
from ..record.state.names import lookup
from ..rewrites.clone import clone_each
from ..rewrites.operands import is_direct, is_on_memory, operands, roles_at
from ..source.document import Document, Documents, document
from ..source.edit import Edit, OwnMemory
from ..source.expressions import callee_name, references
from .common.refusal import Refusal, RefusalRule, RefusedCall, viewed_by


@dataclass(eq=False)
class OverlapWrite(Refusal):
    kind = Kind.OVERLAP_WRITE
    what = "whose elements overlap in memory"
    made = "{op} made no copy"
    why = "Several elements share one address, so the result would depend on the order of writing."
    cure = "Clone the expanded tensor, or the source, first."

    attribute: str | None = None  # that holds it, if an `__init__` from before the run made it

    def headline(self, wording: Wording) -> str:
        headline = super().headline(wording)
        if self.overlaps_itself:
            return headline
        return headline.replace(self.what, "from a source that overlaps it in memory")

    def edits(self, code: Documents) -> Iterator[Edit]:
        if self.overlaps_itself:
            yield from map(self._for_live_objects, self.cloned_at_origin(code))
        else:
            yield from code.at(self.write.place, _source_cloned, self.write)
        yield from super().edits(code)

    def _for_live_objects(self, edit: Edit) -> Edit:
        if self.attribute is None:
            return edit
        return replace(edit, live=OwnMemory(edit.replacements[0][0], self.attribute))


def _source_cloned(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    if not is_direct(place):
        return
    node, statement, roles = (
        doc.operation(place),
        doc.statement(place),
        roles_at(write.holders, place),
    )
    if isinstance(node, ast.Subscript) and isinstance(statement, ast.Assign):
        sources = [statement.value]
    else:
        sources = operands(doc, node, roles)[1:]
    yield from clone_each(doc, [part for part in sources if is_on_memory(part, roles)], roles)


class OverlapWriteRule(RefusalRule):
    reasons = {RefusalReason.OVERLAP}

    def is_culprit(self, tensor: Tensor) -> bool:
        return overlaps_itself(tensor)

    def evidence_of(self, refused: RefusedCall) -> OverlapWrite:
        refusal, target = OverlapWrite.of(refused), refused.target
        if target is None or target.memory is None:
            return refusal
        if refusal.overlaps_itself:
            refusal.origin = _expanded_by(target.tensor, target.memory)
            if refusal.origin is None:
                refusal.origin, refusal.attribute = self._expanded_in_init(target.memory)
        else:
            views = [t for t in (*refused.sources, target.tensor) if memory_of(t) is target.memory]
            refusal.origin = next(filter(None, map(viewed_by, views)), None)
        return refusal

    def _expanded_in_init(self, memory: Memory) -> tuple[AliasLink, str] | tuple[None, None]:
        """The call in an `__init__` that expands an attribute on this memory, and its name."""
        for namespace, path, _ in self.run.names.candidates(memory, search=True):
            if not path.links or path.links[-1][0] is not Access.ATTRIBUTE:
                continue
            owner, name = lookup((namespace, Path(path.root, path.links[:-1]))), path.links[-1][1]
            for kind in type(owner).__mro__:
                init = vars(kind).get("__init__")
                if type(init) is FunctionType and not is_library_function(init):
                    doc = document(self.run.user_code.source(init.__code__.co_filename))
                    if call := _expansion_of(doc, kind.__name__, name):
                        return AliasLink(callee_name(call), doc.place_of(call)), name
        return None, None


def _expansion_of(doc: Document, class_name: str, attribute: str) -> ast.Call | None:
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
