"""The edits for each kind of finding: one file a kind, entered here by its class of evidence."""

from __future__ import annotations

from typing import Any

from ... import facts
from . import rebound_parameter

RULES: dict[type, Any] = {
    facts.ReboundParameter: rebound_parameter.edits,
}
