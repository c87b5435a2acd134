"""For `--advise`: follows what becomes of each element-wise op's input and result."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from ..compat.frames import span_at
from ..compat.tensors import is_protected_view
from ..facts import CallKey, ElementwiseSite, Hindrance, Obstacle
from ..model import Region
from .program.paths import is_tensor
from .program.position import Position
from .program.reachable import Reachable
from .state.calls import Call, is_trainable_leaf
from .state.dry_run import DryRun, dry_run
from .state.elementwise import ACTIVATIONS, family, in_place_form
from .state.memory import Memory, memory_of, overlaps_itself, region_of
from .state.run import Run
from .state.saves import Save, live_saves


class _Candidate(NamedTuple):
    key: CallKey
    memory: Memory
    savers: list[Save]
    obstacle: Obstacle | None
    tried: DryRun | None


def _at(hindrance: Hindrance, op: str, position: Position | None) -> Obstacle:
    return Obstacle(hindrance, op, position and position.place())


class Usage:
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.before_call.add(self._before)
        run.events.after_call.add(self._after)
        self._sites: dict[object, ElementwiseSite] = {}
        self._counts: Counter[tuple[str, int, str]] = Counter()
        self._born: dict[int, int] = {}  # memory -> clock
        self._inputs: dict[int, list[tuple[ElementwiseSite, Region]]] = {}
        self._results: dict[int, list[ElementwiseSite]] = {}  # that the in-place form would save
        self._savers: list[tuple[ElementwiseSite, Save]] = []
        self._candidate: _Candidate | None = None

    def _before(self, call: Call) -> None:
        self._candidate = None
        name = family(call.op.name)
        if name is None or self._run.thread.backwards:
            return
        site = call.position.site
        line = site.code.co_filename, site.lineno, name
        self._counts[line] += 1
        if not (call.args and call.inputs and call.args[0] is call.inputs[0]):
            return
        memory = memory_of(call.inputs[0])
        if memory is None or not (name in ACTIVATIONS or _is_users_update(call)):
            return
        form = (
            (call.func, call.kwargs)
            if call.targets
            else in_place_form(call.func, name, call.kwargs)
        )
        tried = None
        if form is not None:
            tracked = torch.is_grad_enabled()
            needs_grad = tuple(tracked and tensor.requires_grad for tensor in call.inputs)
            tried = dry_run(form[0], call.args, form[1], needs_grad)
        obstacle = None if call.targets else self._obstacle(call, memory, tried)
        key = CallKey(*line, self._counts[line])
        self._candidate = _Candidate(key, memory, live_saves(memory), obstacle, tried)

    def _obstacle(self, call: Call, memory: Memory, tried: DryRun | None) -> Obstacle | None:
        tensor, tracked = call.inputs[0], torch.is_grad_enabled()
        slope = call.kwargs.get("negative_slope", call.kwargs.get("alpha")) or 0
        needs_input = tried and any(
            slot != "result" and memory_of(call.inputs[position]) is memory
            for slot, position in tried.saves
        )
        is_locked = tensor.is_inference() and not torch.is_inference_mode_enabled()
        reasons = {
            Hindrance.NO_FORM: tried is None,
            Hindrance.LEAF: is_trainable_leaf(tensor),
            Hindrance.PROTECTED: overlaps_itself(tensor)
            or is_locked
            or (
                tracked and any(t.requires_grad for t in call.inputs) and is_protected_view(tensor)
            ),
            Hindrance.OWN_INPUT: needs_input
            or (family(call.op.name) in ACTIVATIONS and tensor.requires_grad and slope < 0),
            Hindrance.CALLERS: self._is_callers(call, memory),
            Hindrance.KEPT: memory.is_open_to_raw_writes(),
        }
        return next((Obstacle(hindrance) for hindrance, holds in reasons.items() if holds), None)

    def _is_callers(self, call: Call, memory: Memory) -> bool:
        """Whether a tensor is older than the running function or container, and so not its to write."""
        born, position = self._born.get(memory.serial), call.position
        if born is None and memory.origin is None and not memory.aliases:
            return self._run.names.knows(memory) or not call.inputs[0].requires_grad
        if born is None:
            return True
        frame = next(a for a in reversed(self._run.thread.stack) if not a.code.is_comprehension)
        in_container = len(position.site.modules) > len(frame.path.modules) + 1
        return (frame.depth > 0 and born < frame.first_clock) or (
            in_container and born < position.clock
        )

    def _after(self, call: Call) -> None:
        outputs = call.outputs
        made = [memory for output in outputs if (memory := memory_of(output))]
        sources = [memory_of(tensor) for tensor in call.inputs]
        only_views = made and not call.targets and all(memory in sources for memory in made)
        for tensor, memory in zip(call.inputs, sources, strict=True):
            if memory is None or only_views or not call.op.carries_values:
                continue
            for site, region in self._inputs.get(memory.serial, ()):
                if site.obstacle is None and region.may_overlap(region_of(tensor)):
                    site.obstacle = _at(Hindrance.READ_LATER, call.op.name, call.position)
        for target in call.targets:
            if target.memory:
                for site in self._results.get(target.memory.serial, ()):
                    site.obstacle = site.obstacle or _at(
                        Hindrance.WRITTEN_LATER, call.op.name, call.position
                    )
        for memory in made:
            if memory not in sources:
                self._born.setdefault(memory.serial, call.position.clock)
        candidate, self._candidate = self._candidate, None
        if candidate is not None and len(made) == 1:
            tensor, output = call.inputs[0], next(iter(outputs))
            if (output.shape, output.dtype) == (tensor.shape, tensor.dtype):
                self._add(call, candidate, output, made[0])

    def _add(self, call: Call, candidate: _Candidate, output: Tensor, result: Memory) -> None:
        position, offset = call.position, call.position.offset
        owner = position.site.modules[-1].path if position.site.modules else None
        identity = position.site.location, offset, owner, candidate.key.op
        if identity not in self._sites:
            inplace = bool(call.targets or call.kwargs.get("inplace"))
            self._sites[identity] = ElementwiseSite(
                call.position.place(), candidate.key.op, inplace
            )
        site, tried = self._sites[identity], candidate.tried
        site.calls.append(candidate.key)
        if output is call.inputs[0] and not call.targets:
            return  # dropout in eval mode
        site.has_run = True
        site.output_bytes = max(site.output_bytes, output.nbytes)
        if tried and tried.copies_input:
            site.copied_bytes = max(site.copied_bytes, output.nbytes)
        if site.inplace:
            return
        site.obstacle = site.obstacle or candidate.obstacle
        self._savers += [
            (site, save) for save in candidate.savers if save.memory is candidate.memory
        ]
        earlier = self._results.get(candidate.memory.serial, [])
        site.clashes += [other.calls[0] for other in earlier if other.calls[0] not in site.clashes]
        self._inputs.setdefault(candidate.memory.serial, []).append(
            (site, region_of(call.inputs[0]))
        )
        keeps_result = [site] if tried and tried.saves_result else []
        self._results[result.serial] = keeps_result + earlier

    def conclude(self) -> None:
        """Give the recording its sites, once the run has ended."""
        any_backward = self._run.has_had_backward
        for site, save in self._savers:
            is_vaguer = site.obstacle is None or site.obstacle.hindrance in _LESS_TELLING
            if is_vaguer and (save.ran or not any_backward):
                site.obstacle = _at(Hindrance.SAVED, save.op, save.position)
        for serial in self._kept() & self._inputs.keys():
            for site, _ in self._inputs[serial]:
                site.obstacle = site.obstacle or Obstacle(Hindrance.KEPT)
        self._run.recording.sites = list(self._sites.values())

    def _kept(self) -> set[int]:
        """The memories that outlive the run in some other way than as a step's own variable.

        features.append(output.detach())
        """
        values = self._run.names.values()
        if (kept := Reachable().tensors_inside(values)) is None:
            return set(self._inputs)
        for value in filter(is_tensor, values):
            memory = memory_of(value)
            alias = memory and memory.alias_of(value)
            if alias and alias.is_detached:
                kept.append(value)
        return {memory.serial for tensor in kept if (memory := memory_of(tensor))}


_LESS_TELLING = (Hindrance.READ_LATER, Hindrance.WRITTEN_LATER)


def _is_users_update(call: Call) -> bool:
    """Whether it is `x += y`, or the outermost op of `x = x + y`, and no mere term of a formula."""
    if not call.from_user:
        return False
    site = call.position.site
    _, line, _, column = span_at(site.code, call.position.offset)
    return bool(call.targets) or (line, column) == site.statement.value_end
