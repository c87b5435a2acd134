"""The viewer as self-contained HTML.

A notebook output has to survive three things. Untrusted, it loses its scripts and inline SVG, so
it starts as text and an `<img>`. Reopened, it has no kernel, so all data is in it. And it may be
shown twice, so the script looks for every copy that is not mounted yet.
"""

from __future__ import annotations

import base64
import html
import json
import uuid
import zlib
from functools import cache
from importlib.resources import files

from ..findings.report import Report
from . import text
from .drawing import Drawing
from .payload import payload

PLAIN_WIDTH = 100  # columns of the text that is shown where no script may run
MAX_PLAIN_DATA = 20_000  # characters; inflating makes the viewer appear a moment later


@cache
def bundle(name: str) -> str:
    return (files("inplace_magic") / "static" / name).read_text(encoding="utf-8")


def _script_literal(content: object) -> str:
    """The rounds of a loop are much alike, and deflate to a tenth."""
    data = json.dumps(content, separators=(",", ":"))
    if len(data) > MAX_PLAIN_DATA:
        return f'"{base64.b64encode(zlib.compress(data.encode())).decode()}"'
    # No `<` may reach the script element, whatever the user's code and names contain.
    return data.replace("<", "\\u003c")


def _fragment(report: Report, drawing: Drawing, picture: str, link: str | None) -> str:
    name = f"inplace-magic-{uuid.uuid4().hex[:12]}"
    data = _script_literal(payload(report, drawing))
    words = "\n\n".join(filter(None, (text.diagnosis(report, PLAIN_WIDTH), drawing.problem)))
    return (
        f'<div class="inplace-magic {name} tex2jax_ignore mathjax_ignore">'
        f'<pre style="white-space:pre-wrap">{html.escape(words)}</pre>{picture}</div>'
        f"<script>(()=>{{{bundle('page.js')}"
        f'inplaceMagic.mountAll("{name}",{data},{json.dumps(link)})}})()</script>'
    )


def output(report: Report, drawing: Drawing, link: str | None) -> str:
    picture = ""
    if drawing.svg is not None and drawing.picture.boxes:
        source = "data:image/svg+xml;base64," + base64.b64encode(drawing.svg.encode()).decode()
        picture = f'<img alt="The autograd graph" style="max-width:100%" src="{source}">'
    return _fragment(report, drawing, picture, link)


def document(report: Report, drawing: Drawing) -> str:
    picture = drawing.svg if drawing.svg and drawing.picture.boxes else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<link rel="icon" href="data:,"><title>autograd watch</title>'
        "<style>:root{color-scheme:light dark}"
        "body{max-width:1200px;margin:16px auto;padding:0 12px}"
        f"</style></head><body>{_fragment(report, drawing, picture, None)}</body></html>\n"
    )
