"""The edits for each kind of finding: one file a kind, entered here by its class of evidence."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial

from ... import evidence
from ..code import Documents, Rule
from ..document import Edit, document
from . import (
    gradient_write,
    kept_history,
    lost_write,
    objection,
    rebound_parameter,
    stale_cache,
    written_input,
)

_EDITS: dict[type, Rule] = {
    evidence.GradientWrite: gradient_write.edits,
    evidence.KeptHistory: kept_history.edits,
    evidence.LostWrite: lost_write.edits,
    evidence.ReboundParameter: rebound_parameter.edits,
    evidence.RefusedWrite: objection.edits,
    evidence.StaleCache: stale_cache.edits,
    evidence.WrittenInput: written_input.edits,
}


def _with_imports(rule: Rule, item: object, code: Documents) -> Iterator[Edit]:
    for edit in rule(item, code):
        doc = document(edit.source)
        if any(f"{doc.torch_name()}." in new for _, _, new in edit.replacements):
            replacements = *doc.importing_torch(), *edit.replacements
            edit = dataclasses.replace(edit, replacements=replacements)
        yield edit


RULES: dict[type, Rule] = {kind: partial(_with_imports, rule) for kind, rule in _EDITS.items()}
