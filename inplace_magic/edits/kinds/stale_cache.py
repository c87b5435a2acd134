"""Edits that keep a cached copy from outliving a write."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ...facts import StaleCache
from ...model import Place
from ..code import Documents, on_purpose
from ..document import Check, Document, Edit


def edits(stale: StaleCache, code: Documents) -> Iterator[Edit]:
    write = stale.write.place
    if stale.is_autocast:
        found = [*code.at(stale.block, _cache_off), *code.at(write, _cache_cleared)]
    else:
        found = [*code.at(stale.block, _block_ended, write)]
    return on_purpose(found, Check.FIRST_LOSS, "")


def _opening(doc: Document, place: Place, word: str) -> tuple[ast.With, ast.Call] | None:
    block = doc.statement(place)
    for item in block.items if isinstance(block, ast.With) else ():
        call = item.context_expr
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(word):
            return block, call  # type: ignore[return-value]
    return None


def _cache_off(doc: Document, place: Place) -> Iterator[Edit]:
    if opening := _opening(doc, place, "autocast"):
        call = opening[1]
        kept = [*call.args, *(k for k in call.keywords if k.arg != "cache_enabled")]
        code = f"{doc.code(call.func)}({', '.join((*map(doc.code, kept), 'cache_enabled=False'))})"
        yield doc.edit("Cast the weights anew each time", doc.replace(call, code))


def _cache_cleared(doc: Document, place: Place) -> Iterator[Edit]:
    if isinstance(statement := doc.statement(place), ast.Expr | ast.Assign | ast.AugAssign):
        line = f"{doc.torch_name()}.clear_autocast_cache()"
        yield doc.edit("Drop the old casts after the write", doc.insert_after(statement, line))


def _block_ended(doc: Document, place: Place, write: Place | None) -> Iterator[Edit]:
    if (opening := _opening(doc, place, "cached")) is None or write is None:
        return
    block, call = opening
    if len(block.items) > 1:
        others = ", ".join(doc.code(i) for i in block.items if i.context_expr is not call)
        span = doc.range(block.items[0].context_expr)[0], doc.range(block.items[-1])[1]
        yield doc.edit("Do without the cache", (*span, others))
        return
    lines = [
        p.location.lineno
        for p in (write, *write.callers)
        if p.location.filename == doc.source.filename
    ]
    first = next(
        (s for s in block.body if any(s.lineno <= n <= (s.end_lineno or 0) for n in lines)), None
    )
    spans = [doc.lines_of(node) for node in (block, first, block.body[0]) if node]
    if first is None or not (spans[0] and spans[1] and spans[2]):
        return
    if not all(doc.shifted(moved, "") for moved in block.body[block.body.index(first) :]):
        return  # unindenting would change a string
    body = doc.text[spans[1][0] : spans[0][1]]
    body = re.sub(rf"(?m)^{doc.indent(first)}", doc.indent(block), body)
    if first is block.body[0]:
        yield doc.edit("Do without the cache", (*spans[0], body))
    else:
        text = f"End the block before line {first.lineno}"
        yield doc.edit(text, (spans[1][0], spans[0][1], body))
