"""Steps and the drawn graph. Only this part obeys `max_steps`, and no finding rests on it."""

from __future__ import annotations

import copy

from ..record.state.run import Run
from . import closing
from .graph import GraphLog
from .labels import Labels
from .library_loops import fold_rounds
from .missed_writes import draw_missed_writes
from .passes import PassLog
from .steps import StepLog
from .write_nodes import WriteNodes


class Timeline:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._graph = GraphLog(run)
        labels = Labels(run, self._graph)
        self._steps = StepLog(run, self._graph, labels)
        self._passes = PassLog(run, self._graph)
        WriteNodes(run, self._graph, labels)

    def fill_in(self, statements: int) -> None:
        """Give the run's recording copies of the steps and the graph, so that the run may go on."""
        recording = self._run.recording
        closing.name_leaves(self._run, self._graph)
        recording.steps = list(map(copy.copy, self._steps.steps))
        recording.graph = list(map(copy.copy, self._graph.nodes))
        for step in recording.steps:
            if len(ends := self._passes.ends.get(step.clock, [])) > 1:
                fold_rounds(recording.graph, step, ends)
        draw_missed_writes(recording, self._graph)
        closing.add_steps_of_evidence(self._run)
        closing.fetch_values(recording)
        self._passes.add_to(recording.steps)
        recording.statements = statements
        recording.omitted_steps = max(statements - len(recording.steps), 0)

    def release(self) -> None:
        self._passes.release()
