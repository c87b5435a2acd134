"""The viewer's tie to the kernel, and the viewer as an ordinary ipywidget."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from ..findings.report import Report
from .drawing import Drawing, DrawingLimits, draw
from .page import bundle
from .payload import first_step, graph_payload, payload

MAX_LINKS = 20  # ipywidgets keeps every open widget alive, and its trace with it


class TraceWidget(anywidget.AnyWidget):
    """The viewer as an ipywidget. `step` is an index into `trace.steps`."""

    _esm = bundle("widget.js")
    step = traitlets.Int(0).tag(sync=True)
    _link = traitlets.Unicode().tag(sync=True)
    _content = traitlets.Dict().tag(sync=True)

    def __init__(
        self, report: Report, limits: DrawingLimits, drawing: Callable[[], Drawing]
    ) -> None:
        self._report = report
        self._limits = limits
        self._drawing = drawing
        link = uuid.uuid4().hex  # also the model's id, by which the page asks if it still lives
        super().__init__(step=first_step(report), _link=link, model_id=link)
        self.on_msg(self._on_message)
        _links.append(self)
        while len(_links) > MAX_LINKS:
            if not (oldest := _links.popleft())._content:
                oldest.close()

    def _fill(self) -> None:
        """A widget that only links a page to the kernel does without a second copy of the data."""
        if not self._content:
            drawing = self._drawing()
            svg = drawing.svg if drawing.picture.boxes else None
            self._content = {"data": payload(self._report, drawing), "svg": svg}

    @traitlets.validate("step")
    def _clamp_step(self, proposal: Any) -> int:
        last = max(len(self._report.recording.steps) - 1, 0)
        step: int = proposal["value"]
        return min(max(step + last + 1 if step < 0 else step, 0), last)

    def _on_message(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if "opened" in message:
            drawing = draw(self._report, self._limits, frozenset(map(str, message["opened"])))
            graph = graph_payload(self._report, drawing)
            self.send({"asker": message.get("asker"), "graph": graph, "svg": drawing.svg})
        elif "apply" in message:
            self.send({"asker": message.get("asker"), **self._apply(*message["apply"])})

    def _apply(self, finding: int, position: int) -> dict[str, Any]:
        try:
            fix = self._report.findings[finding].fixes[position]
            assert fix.applier is not None
            return {"done": True, "said": fix.applier(fix, False)}
        except Exception as error:  # the page waits for an answer, and shows no traceback
            return {"done": False, "said": str(error) or repr(error)}


_links: deque[TraceWidget] = deque()
