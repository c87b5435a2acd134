"""Steps and the drawn graph. Only this part obeys `max_steps`, and no finding rests on it."""

from __future__ import annotations

from ..record.state.run import Run
from . import closing
from .graph import GraphLog
from .missed_writes import draw_missed_writes
from .passes import PassLog
from .steps import StepLog
from .write_nodes import WriteNodes


class Timeline:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._graph = GraphLog(run)
        self._steps = StepLog(run, self._graph)
        self._passes = PassLog(run, self._graph)
        WriteNodes(run, self._graph)

    def close(self, statements: int) -> None:
        recording = self._run.recording
        recording.steps, recording.graph = self._steps.steps, self._graph.nodes
        closing.name_leaves(self._run, self._graph)
        draw_missed_writes(recording, self._graph)
        closing.add_steps_of_evidence(self._run)
        closing.fetch_values(recording)
        self._passes.add_to(recording.steps)
        recording.statements = statements
        recording.omitted_steps = max(statements - len(recording.steps), 0)
