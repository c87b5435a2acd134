"""Tells work that is thrown away by mistake from work that is only timed, profiled or tried."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable

from torch import Tensor

from ....facts import LostWrite
from ...program.frames import Frame
from ...state.calls import Call
from ...state.memory import memory_of
from ...state.names import find
from ...state.run import Run

MAX_STRETCHES = 8
_METERS = tuple(
    "time. timeit. tracemalloc. cProfile. torch.profiler. torch.autograd.profiler. torch.cuda. "
    "torch.accelerator. torch.utils.flop_counter. torch.utils.benchmark.".split()
)
_NOT_METERS = ("is_available", "device_count", "manual_seed", "manual_seed_all", "sleep")


@dataclasses.dataclass(slots=True)
class _Doubt:
    evidence: LostWrite
    stretches: set[int]  # a stretch of the run lasts from one backward to the next
    operands: object = None
    repeats: int = 0  # runs on the very same operands as the one before
    is_trained: bool = False  # a clock in a training loop says nothing about its weights

    @property
    def is_idle(self) -> bool:
        others = self.evidence.count - self.repeats
        return self.repeats > others or (self.repeats > 0 and others == 1)


def _is_meter(callee: object) -> bool:
    if type(callee).__name__ not in ("type", "function", "builtin_function_or_method"):
        return False
    is_from_meter = f"{callee.__module__}.".startswith(_METERS)
    return is_from_meter and callee.__name__ not in _NOT_METERS  # type: ignore[attr-defined]


def _operands(call: Call) -> list[object]:
    found: list[object] = [value for value in call.args if type(value) in (int, float)]
    for tensor in call.inputs:
        memory = memory_of(tensor)
        found += (memory, memory and (memory.recent[-1:], tensor.storage_offset()))
    return found


class Measuring:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._measured: set[int] = set()
        self._doubts: dict[object, _Doubt] = {}
        run.events.site_found.add(self._on_site_found)
        run.events.run_ends.add(self._conclude)

    def _on_site_found(self, frame: Frame) -> None:
        if any(_is_meter(find(frame, path)[1].value) for path in frame.statement.callees):
            frame.site.listeners.append(lambda _: self._measured.add(self._run.round.last_backward))

    def report_unless_idle(
        self, call: Call, subject: Tensor, evidence: Callable[[], LostWrite]
    ) -> None:
        run, site = self._run, call.position.site
        key = "lost", site.location
        block = [run.frame.code.table.doc.parent[node] for node in site.statement.nodes[:1]]
        if block and isinstance(block[0], ast.Try) and block[0].handlers:
            if len(block[0].body) <= 2 and block[0].body[0] in site.statement.nodes:
                return  # it asks only whether the op raises
        if (doubt := self._doubts.get(key)) is None:
            doubt = self._doubts[key] = _Doubt(evidence(), set())
        else:
            doubt.evidence.count += 1
        operands = run.round.last_backward, _operands(call)
        doubt.repeats += operands == doubt.operands
        doubt.is_trained |= bool((memory := memory_of(subject)) and memory.got_gradient)
        doubt.operands = operands
        if len(doubt.stretches) < MAX_STRETCHES:
            doubt.stretches.add(run.round.last_backward)

    def _conclude(self, error: BaseException | None) -> None:
        for key, doubt in self._doubts.items():
            is_timed = doubt.stretches <= self._measured and not doubt.is_trained
            if not (doubt.is_idle or is_timed):
                self._run.report(key, lambda doubt=doubt: doubt.evidence)
