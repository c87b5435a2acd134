"""Tells the user what to undo before they run a repair, and gives the smallest cure for each."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from ..findings.wording import listed
from ..model import Fix
from ..trials.changed import Changes
from ..trials.leftovers import Left, Leftover, has_zero_grad, tensors_of
from ..trials.program import Program, TrialError
from ..trials.runner import Trials
from ..trials.variables import is_array
from .next_run import NextRun

MAX_CURES = 4  # that are spelt out for one kind of leftover
Remark = tuple[list[str], str]  # the names that it is about, and its sentences


def add_next_step(fixes: list[Fix], program: Program, changes: Changes, trials: Trials) -> None:
    """Add to each fix what would make its run wrong. The best of them is tried for all."""
    fixes = [fix for fix in fixes if not fix.failed]
    if not fixes:
        return
    best = next((fix for fix in fixes if fix.verified), fixes[0])
    next_run = NextRun(trials, {edited.source: edited for edited in best.edited}, changes.found())
    remarks = list(_Remarks(program, changes, next_run).all(trials))
    for fix in fixes:
        fix.changed = list(dict.fromkeys(name for names, _ in remarks for name in names))
        fix.next_steps = [text for _, text in remarks]
        fix.reason = " ".join([fix.reason, *fix.next_steps])


def _names(leftovers: list[Leftover]) -> list[str]:
    return [leftover.name for leftover in leftovers]


def _first_run(statements: list[str]) -> str:
    return f"Before you rerun, run `{'; '.join(dict.fromkeys(statements))}`."


class _Remarks:
    def __init__(self, program: Program, changes: Changes, next_run: NextRun) -> None:
        self._program = program
        self._changes = changes
        self._next_run = next_run

    def all(self, trials: Trials) -> Iterator[Remark]:
        yield from self._gradients()
        yield from self._leaves()
        values, are_sure = self._harmful(Left.VALUES, self._next_run.harmful_values)
        yield from self._values(values, are_sure)
        yield from self._graphs(skipped=_names(values))
        for leftover in self._of(Left.WRITTEN_HISTORY)[:MAX_CURES]:
            cure = self._make_again(leftover)
            yield [leftover.name], f"This run has already written `{leftover.name}`. {cure}"
        with contextlib.suppress(TrialError):
            yield from self._files(trials.files_before())

    def _of(self, kind: Left) -> list[Leftover]:
        return self._next_run.by_kind[kind]

    def _harmful(
        self, kind: Left, by_trial: Callable[[], list[Leftover]]
    ) -> tuple[list[Leftover], bool]:
        """The leftovers of a kind that matter, and whether trials have shown it."""
        if self._of(kind):
            with contextlib.suppress(TrialError):
                return by_trial(), True
        return self._of(kind), False

    def _gradients(self) -> Iterator[Remark]:
        found, are_sure = self._harmful(Left.GRADIENT, self._next_run.harmful_gradients)
        if not found:
            return
        cures = {}
        for leftover in found:
            if has_zero_grad(self._program.variables[leftover.root]):
                cures[leftover.root] = f"{leftover.root}.zero_grad()"
            else:
                cures[leftover.name.removesuffix(".grad")] = f"{leftover.name} = None"
        cure = _first_run(list(cures.values()))
        if len(cures) > MAX_CURES:
            cure = "Before you rerun, set each `.grad` to `None`."
        clears = "does not clear" if are_sure else "may not clear"
        left = f"This run left gradients in {listed(list(cures))}, which the cell {clears} first."
        yield _names(found), f"{left} {cure}"

    def _leaves(self) -> Iterator[Remark]:
        if names := _names(self._of(Left.NO_LEAF)):
            cure = _first_run([f"{n} = {n}.detach().requires_grad_()" for n in names])
            yield names, f"After this run, no gradient reaches {listed(names)}. {cure}"
        if stale := self._of(Left.OLD_LEAF):
            optimizers = list(dict.fromkeys(leftover.routes[-1].root for leftover in stale))
            replaced = f"This run replaced {listed(_names(stale))}."
            yield _names(stale), f"{replaced} Before you rerun, make {listed(optimizers)} anew."

    def _graphs(self, skipped: list[str]) -> Iterator[Remark]:
        found, _ = self._harmful(Left.GRAPH, self._next_run.harmful_graphs)
        if names := [name for name in _names(found) if name not in skipped]:
            cure = _first_run([f"{name} = {name}.detach()" for name in names])
            yield names, f"This run left its graph in {listed(names)}. {cure}"

    def _values(self, found: list[Leftover], are_sure: bool) -> Iterator[Remark]:
        if not found:
            return
        changed = f"This run has already changed {listed(_names(found))}."
        statements = []
        if are_sure and len(found) <= MAX_CURES:
            with contextlib.suppress(TrialError, OSError):
                statements = [self._restoring(leftover) for leftover in found]
        if statements and all(statements):
            yield _names(found), f"{changed} {_first_run(statements)}"
        else:
            yield _names(found), " ".join([changed, *dict.fromkeys(map(self._make_again, found))])

    def _restoring(self, leftover: Leftover) -> str:
        """The statement that gives a tensor its old values, from a file. Empty if there is none."""
        name, (value,) = leftover.name, tensors_of([leftover], self._program.variables)
        if leftover.values is None or "[item " in name:
            return ""
        suffix, loader = (".npy", "np") if is_array(value) else (".pt", "torch")
        descriptor, path = tempfile.mkstemp(suffix, "before-", self._folder_of_values)
        with open(descriptor, "wb") as file:
            file.write(self._next_run.old_values(leftover))
        loading = f"{loader}.load({path!r})"
        if not leftover.is_same_tensor:
            return f"{name} = {loading}"
        return f"{name}[...] = {loading}" if is_array(value) else f"{name}.copy_({loading})"

    @cached_property
    def _folder_of_values(self) -> str:
        folder = tempfile.mkdtemp(prefix="inplace_magic-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)  # its variables end then too
        return folder

    def _make_again(self, leftover: Leftover) -> str:
        """How to have a variable anew, and keep what was trained."""
        cell = self._program.cell_that_made(leftover.root)
        if cell is None:
            return f"Before you rerun, make `{leftover.name}` anew."
        if trained := sorted(filter(self._changes.is_trained, cell.names)):
            return (
                f"Before you rerun, make `{leftover.name}` anew as {cell.label} does, but do not "
                f"build {listed(trained)} again."
            )
        return f"First rerun {cell.label}."

    def _files(self, before: dict[str, str | None]) -> Iterator[Remark]:
        """The remarks on files. `before` has each changed path's copy, or None if it is new."""
        removed = [path for path in before if not os.path.lexists(path)]
        for path in self._next_run.harmful_files(list(before), removed)[:MAX_CURES]:
            name = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
            if (copy := before[path]) is None:
                yield (
                    [name],
                    f"This run made `{name}`, and the next would fail on it. Move it away.",
                )
                continue
            verb = "deleted" if path in removed else "changed"
            cure = "Put it back first."
            with contextlib.suppress(OSError):
                cure = f"First copy it back from `{_kept_for_good(copy, path)}`."
            yield [name], f"This run {verb} `{name}`, which the next one needs. {cure}"


def _kept_for_good(copy: str, path: str) -> str:
    """A copy that outlives the trials' scratch folder, under the file's own name."""
    place = os.path.join(tempfile.mkdtemp(prefix="inplace_magic-"), os.path.basename(path))
    return shutil.copytree(copy, place) if os.path.isdir(copy) else shutil.copy2(copy, place)
