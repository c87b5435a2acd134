"""Decides, as backward reaches a node, whether a saved tensor that changed spoils a gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ..evidence import Bypass, SilentChange, Write
from . import measure
from .checkpoints import REENTRANT_NODE
from .copies import has_changed
from .measure import Deltas, Grads
from .position import place_of
from .saves import LiveNode, Save, live_node
from .shadow import Shadow
from .torch_private import CustomNode, Node, restage_recomputed, unobserved

if TYPE_CHECKING:
    from .backward import Run
    from .recorder import Recorder

MAX_NAMED_GRADIENTS = 8


def _key(save: Save) -> tuple[object, ...]:
    write = save.unnoticed[0][0].place if save.unnoticed else None
    return "silent", save.spot and save.spot[0].site, save.slot, write and write.location


class SilentChecks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def hook(self, run: Run, suspects: set[LiveNode]) -> None:
        """Find the real nodes of `suspects`, which we do not hold, and look when each one runs."""
        suspects = suspects - run.hooked
        run.hooked |= suspects
        pending, seen = list(run.roots), set()
        while pending and suspects:
            node = pending.pop()
            live = live_node(node)
            if node in seen:
                continue
            seen.add(node)
            if live is not None and live in suspects:
                suspects.remove(live)
                NodeCheck(self._recorder, run, node, live).attach()
            pending += [parent for parent, _ in node.next_functions if parent is not None]


class NodeCheck:
    def __init__(self, recorder: Recorder, run: Run, node: Node, live: LiveNode) -> None:
        self._recorder = recorder
        self._run = run
        self._node = node
        self._live = live
        self._changed: list[Save] = []

    def attach(self) -> None:
        guarded = self._recorder.guarded
        self._run.handles += [
            self._node.register_prehook(lambda grads: guarded(self._before, grads)),
            self._node.register_hook(lambda results, grads: guarded(self._after, results, grads)),
        ]

    def _before(self, grads: Grads) -> None:
        recorder, node, live = self._recorder, self._node, self._live
        if all(grad is None for grad in grads) or any(save.is_stale for save in live.saves):
            return
        for save in live.saves:
            if save.old is None or (save.holder is None and not has_changed(save)):
                continue
            if not recorder.count_again(_key(save)):
                self._changed.append(save)
        if not self._changed:
            return
        if live.checkpoint is not None:
            recorder.checkpoints.recomputed = {}
        elif isinstance(node, CustomNode) and live.name != REENTRANT_NODE:
            recorder.shadow = Shadow(self._changed, grads)
        else:
            with unobserved():
                self._judge_built_in(grads)
            self._changed = []

    def _after(self, results: Grads, grads: Grads) -> None:
        if not self._changed:
            return
        recorder = self._recorder
        shadow, recorder.shadow = recorder.shadow, None
        recomputed, recorder.checkpoints.recomputed = recorder.checkpoints.recomputed, None
        with unobserved():
            if shadow is None:
                self._judge_checkpointed(grads, recomputed or {})
            elif (right := shadow.right_gradients(results)) is not None and shadow.read:
                self._report(shadow.read, *measure.compare(right, results))
            elif shadow.read:
                self._report_unmeasured(shadow.read)
            elif any(save.bypass is None for save in self._changed):
                name = self._live.name.removesuffix("Backward")
                recorder.note_gap(
                    f"A tensor that {name} saved changed unnoticed. No torch op in its backward "
                    "read it; could not tell whether other code did."
                )

    def _judge_built_in(self, grads: Grads) -> None:
        if not measure.can_call(self._node, self._live):
            self._report_unmeasured(self._changed)
            return
        try:
            actual = measure.call(self._node, grads)

            def difference(saves: list[Save]) -> tuple[Deltas, dict[int, float]]:
                with measure.old_values_in_place(saves):
                    return measure.compare(measure.call(self._node, grads), actual)

            deltas, errors = difference(self._changed)
            culprits = self._changed
            if deltas and len(culprits) > 1:
                culprits = [save for save in culprits if difference([save])[0]] or culprits
        except RuntimeError:
            self._report_unmeasured(self._changed)
        else:
            self._report(culprits, deltas, errors)

    def _judge_checkpointed(self, grads: Grads, recomputed: dict[int, Tensor]) -> None:
        live = self._live
        held = [save for save in live.saves if save.holder is not None]
        direct = [save for save in self._changed if save.holder is not None and save.unnoticed]
        replayed = [save for save in self._changed if save.is_replayed]
        if replayed:
            self._report_unmeasured(replayed)
        if any(save.is_replayed and has_changed(save) for save in live.saves):
            # What the block made itself is recomputed differently, whatever else wrote it.
            direct = [save for save in direct if save.listening]
        if not direct:
            return
        if isinstance(self._node, CustomNode) or any(id(s.holder) not in recomputed for s in held):
            self._report_unmeasured(direct)
            return

        def run_with(old: list[Save]) -> Grads:
            for save in held:
                values = recomputed[id(save.holder)]
                if save in old and save.old is not None:
                    values = save.old.values.expand(save.shape)
                restage_recomputed(live.checkpoint, save.holder, values)
            return measure.call(self._node, grads)

        try:
            deltas, errors = measure.compare(run_with(direct), run_with([]))
        except RuntimeError:
            self._report_unmeasured(direct)
        else:
            self._report(direct, deltas, errors)

    def _report_unmeasured(self, saves: list[Save]) -> None:
        for save in saves:
            self._report([save], dict.fromkeys(measure.edges_reading(self._live, save)), {})

    def _report(self, saves: list[Save], deltas: Deltas, errors: dict[int, float]) -> None:
        recorder, run = self._recorder, self._run
        spoiled = measure.reached(self._node, deltas, run.executed, set(run.wanted))
        if not spoiled:
            return
        names = [
            recorder.names.describe(run.wanted[live]) for live in spoiled[:MAX_NAMED_GRADIENTS]
        ]
        for save in saves:
            change = SilentChange(
                recorder.stale.saved_evidence(save),
                recorder.stale.localised(save.unnoticed) or (Write(None, None, save.name),),
                save.slipped_by or Bypass.RAW,
                place_of(run.spot),
                tuple(dict.fromkeys(name for name in names if name)),
                len(spoiled),
                max(errors.values(), default=None),
            )
            recorder.report(_key(save), lambda change=change: change)
