"""Finds what holds a memory: variables, their attributes and items, closures and optimizers.

NOTE [Holders]
An edit to a write must suit every run of its line, and a holder that has no name is still one.
Three things give `Write.holders`, which rewrites read. Rules ask through `run.holders(memory)`.

- A survey walks the variables of every running frame, so it also finds what an unwatched cell made.
  It is too slow for every write, so only the first few harmful ones at a site get one.
- A count of all the references that lead from those variables to the memory tells whether the
  survey has missed any, as in a queue, a closure or the middle of a long list. Those are `UNSEEN`.
- Every other run of the line has its reference counts compared with the surveyed run's
  (every_run.py). If they are higher than its variables account for, that is `UNSEEN` too.

`run.names` and `memory.keepers` are kept as the run goes, and are no proof that nothing else holds
a memory. Only the keepers are the same whatever `max_steps` is.
"""

from __future__ import annotations

import types
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...compat.nodes import backward_hooks, has_forward_hooks, sequence_nr_of
from ...compat.tensors import base_of, sparse_parts
from ...facts import UNSEEN, Counts, EveryRun, Holder, Holders, Role, exceeds
from ...model import Location
from ..program.paths import (
    CONTAINERS,
    MISSING,
    Access,
    Link,
    Path,
    ValueKind,
    children,
    resolve,
    value_kind,
)
from ..program.position import Position, Site
from ..program.reachable import Reachable
from ..program.user_code import UserCode, is_library_file, location_in
from ..program.walk import tensors_under, walk
from .every_run import EveryRuns
from .memory import Memory, memory_of
from .names import Names, is_users_name, mentions
from .saves import LiveNode, live_node

MAX_VISITS = 200_000  # of tensors, containers and objects, over the whole run
MAX_SURVEYS = 3  # at one site


@dataclass(slots=True)
class _Survey:
    clock: int
    holders: dict[int, list[Holder]] = field(default_factory=dict)  # by memory
    histories: list[tuple[int, Holder]] = field(default_factory=list)
    trainable: set[str] = field(default_factory=set)
    hooks: dict[str, Location] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    has_forward_hooks: bool = False
    is_whole: bool = True


@dataclass(slots=True)
class _Writer:
    """One call that writes, as reached by one chain of calls. All its writes share one list."""

    survey: _Survey | None = None
    surveys: int = 0
    surplus: Counts | None = None  # at its first survey
    holders: list[Holder] = field(default_factory=list)
    keys: set[object] = field(default_factory=set)

    def add(self, holders: Iterable[Holder]) -> None:
        for holder in holders:
            if holder.key not in self.keys:
                self.keys.add(holder.key)
                self.holders.append(holder)


class HolderSurveys:
    def __init__(self, names: Names, user_code: UserCode, every_run: EveryRuns) -> None:
        self._names = names
        self._user_code = user_code
        self._every_run = every_run
        self._writers: dict[tuple[Site, int], _Writer] = {}
        self._first_writers: dict[EveryRun, _Writer] = {}
        self._bare: dict[EveryRun, Counts] = {}  # a surplus at which only variables held it
        self._reachable = Reachable()
        self._visits = 0
        self._asked: Counter[Site] = Counter()
        self._glances: dict[tuple[Site, int, str], Holders] = {}

    def glance(self, position: Position, memory: Memory, part: str = "") -> Holders:
        """The roles of only what the statement at `position`, and those that called it, mention."""
        key = position.site, position.offset, part
        if key not in self._glances:
            self._glances[key] = Holders(self._roles(position, memory))
        return self._glances[key]

    def of_write(
        self, position: Position, memory: Memory, surplus: Counts | None = None
    ) -> Holders:
        writer = self._writers.setdefault((position.site, position.offset), _Writer())
        line = self._every_run.of(position) or EveryRun()
        is_fresh = writer.survey is not None and writer.survey.clock == position.clock
        if not is_fresh and writer.surveys < MAX_SURVEYS and self._visits < MAX_VISITS:
            writer.survey = self._survey(_Survey(position.clock))
            writer.surveys += 1
        elif writer.survey is None:  # its counts are compared with another caller's instead
            writer = self._first_writers.get(line, writer)
        roles, survey = self.glance(position, memory).roles, writer.survey
        if survey is None or not survey.is_whole:
            return Holders(roles)
        if survey.clock == position.clock:
            named = survey.holders.get(memory.serial, [])
            writer.add(named)
            if surplus and writer.surplus is None:
                writer.surplus = surplus
                self._first_writers.setdefault(line, writer)
                if self._has_unnamed(memory, named, line, surplus):
                    writer.add([UNSEEN])
        if memory.is_open_to_raw_writes():
            writer.add([UNSEEN])
        return Holders(
            roles,
            writer.holders,
            survey.histories,
            survey.trainable,
            survey.hooks,
            survey.imports,
            survey.has_forward_hooks,
            line,
            writer.surplus,
        )

    def of_now(self, position: Position, memory: Memory) -> list[Holder] | None:
        """The named holders of a memory at this moment. None once its site has had its surveys."""
        self._asked[position.site] += 1
        if self._asked[position.site] > MAX_SURVEYS:
            return None
        visits, survey = self._visits, self._survey(_Survey(position.clock))
        self._visits = visits  # the budget is for the writes that have done harm
        return survey.holders.get(memory.serial, [])

    def of_past_write(self, position: Position, memory: Memory) -> Holders:
        """The holders of a write with no survey: the variables then, and any other that is left."""
        roles, line = self.glance(position, memory).roles, self._every_run.of(position)
        if line is None:
            return Holders(roles)
        holders = list(line.variables.values())
        inside = self._reachable.tensors_inside(self._names.values())
        if inside is None or memory in map(memory_of, inside):
            holders.append(UNSEEN)
        return Holders(roles, holders, every_run=line)

    def histories(self) -> list[tuple[LiveNode, Holder]]:
        """Each named tensor whose history is on record, with its node. Ask only about an error."""
        found = []
        for namespace, frame in self._names.scopes().items():
            place = frame.position().place() if frame else None
            for name, root in list(namespace.variables().items()):
                if not is_users_name(name):
                    continue
                variable = Holder(name, place, (namespace.token, name))
                for path, tensor in tensors_under(root, Path(name, ())):
                    node = base_of(tensor).grad_fn
                    if node is not None and (live := live_node(node)):
                        found.append((live, _history_holder(variable, root, path, tensor)))
        return found

    def _has_unnamed(
        self, memory: Memory, named: list[Holder], line: EveryRun, surplus: Counts
    ) -> bool:
        """Whether more references lead to a memory than the `named` holders, or may."""
        if line in self._bare and not exceeds(surplus, self._bare[line]):
            return False
        inside = self._reachable.tensors_inside(self._names.values())
        if inside is None:
            return True
        references = sum(memory_of(tensor) is memory for tensor in inside)
        if not references:
            self._bare[line] = surplus
        variables = {holder.slot for holder in named if holder.name.isidentifier()}
        members = {holder.slot for holder in named if holder.slot[1] != "grad"}  # C++ holds that
        return references > len(members - variables)

    def _roles(self, position: Position, memory: Memory) -> dict[Location, dict[str, Role]]:
        found: dict[Location, dict[str, Role]] = {}
        site: Site | None = position.site
        while site is not None:
            found.setdefault(site.location, dict(self._roles_at(site, position.clock, memory)))
            site = site.caller and site.caller[0]
        return found

    def _roles_at(self, site: Site, clock: int, memory: Memory) -> Iterator[tuple[str, Role]]:
        running = [f for f in self._names.stack if f.code.code is site.code]
        frame = next((f for f in reversed(running) if f.first_clock <= clock), None)
        for path in mentions(site.statement):
            if frame is not None:
                root = frame.namespace_for(path.root).variables().get(path.root, MISSING)
            else:
                root = self._global(site.code, path.root)
            found = resolve(root, path, frame.locals if frame else None)
            for length, value in enumerate((*found.owners, found.value)):
                if role := _role(value, memory):
                    yield _as_code(path.root, path.links[:length]), role

    def _global(self, code: types.CodeType, name: str) -> Any:
        """The value of a global, as a function that has returned saw it."""
        if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            return MISSING
        modules = [module.mapping for module in self._names.modules.values()]
        own = [module for module in modules if module.get("__file__") == code.co_filename]
        return next((module[name] for module in own or modules if name in module), MISSING)

    def _survey(self, survey: _Survey) -> _Survey:
        for namespace, frame in self._names.scopes().items():
            place = frame.position().place() if frame else None
            survey.is_whole &= frame is None or frame.code.has_readable_locals
            for root, value in list(namespace.variables().items()):
                if issubclass(type(value), types.ModuleType):
                    survey.imports.add(root)
                elif is_users_name(root):
                    self._note(survey, Holder(root, place, (namespace.token, root)), value)
        return survey

    def _note(self, survey: _Survey, variable: Holder, root: Any) -> None:
        for path, value, kind in walk(root, Path(variable.name, ())):
            self._visits += 1
            if kind is ValueKind.MODULE:
                survey.has_forward_hooks |= has_forward_hooks(value)
                for hook in backward_hooks(value):
                    code = getattr(hook, "__code__", None)
                    if code is not None and not is_library_file(code.co_filename):
                        source = self._user_code.source(code.co_filename)
                        survey.hooks.setdefault(str(path), location_in(source, code.co_firstlineno))
            elif kind is ValueKind.OPTIMIZER:
                holder = _holder(variable, root, path)._replace(
                    is_settable=False, is_optimizer=True
                )
                for group in vars(value).get("param_groups", ()):
                    _add(survey, holder, group["params"])
            elif kind is ValueKind.TENSOR:
                _note_tensor(survey, variable, root, path, value)


def _memories(tensor: Tensor) -> list[Memory]:
    if memory := memory_of(tensor):
        return [memory]
    return [memory for part in sparse_parts(tensor) if (memory := memory_of(part))]


def _add(survey: _Survey, holder: Holder, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        for memory in _memories(tensor):
            part = memory.part_of(tensor)
            survey.holders.setdefault(memory.serial, []).append(holder._replace(part=part))


def _note_tensor(survey: _Survey, variable: Holder, root: Any, path: Path, tensor: Tensor) -> None:
    holder = _holder(variable, root, path)
    _add(survey, holder, [tensor])
    base = base_of(tensor)  # asking a view for its own history has side effects
    if tensor.retains_grad:  # its `.grad` is that of this very object
        _add(survey, UNSEEN, [tensor])
    if base.grad_fn is not None:
        holder = _history_holder(variable, root, path, tensor)
        survey.histories.append((sequence_nr_of(base.grad_fn), holder))
    elif base is tensor and tensor.requires_grad:
        survey.trainable.add(holder.name)


def _history_holder(variable: Holder, root: Any, path: Path, tensor: Tensor) -> Holder:
    """What to detach for a tensor: its own name, or that of its list or tuple of tensors."""
    holder = _holder(variable, root, path)
    owner = resolve(root, path).owners[-1] if path.links else None
    if type(owner) in (list, tuple) and all(issubclass(type(t), Tensor) for t in owner or ()):
        whole = _holder(variable, root, Path(path.root, path.links[:-1]))
        holder = whole._replace(container=type(owner).__name__)
    return holder._replace(is_view=base_of(tensor) is not tensor)


def _holder(variable: Holder, root: Any, path: Path) -> Holder:
    if not path.links:
        return variable._replace(is_settable=True)
    owner, key = (resolve(root, path).owners or (root,))[-1], path.links[-1][1]
    options = getattr(type(owner), "__dataclass_params__", None)
    is_fixed = issubclass(type(owner), tuple) or getattr(options, "frozen", False)
    name = _as_code(path.root, path.links)
    is_buffer = value_kind(owner) is ValueKind.MODULE and key in vars(owner).get("_buffers", ())
    return Holder(name, variable.place, (id(owner), key), not is_fixed, is_buffer=is_buffer)


def _as_code(root: str, links: tuple[Link, ...]) -> str:
    """A path as `ast.unparse` spells it."""
    for access, key in links:
        if access is Access.ATTRIBUTE:
            root += f"[{key}]" if key.isdigit() else f".{key}"
        elif access is Access.OPTIMIZER_STATE:
            root += ".state[...]"
        else:
            root += f"[{key}]" if access is Access.ITEM_BY_VARIABLE else f"[{key!r}]"
    return root


def _role(value: Any, memory: Memory) -> Role | None:
    kind = value_kind(value)
    if kind is ValueKind.TENSOR:
        return Role.SAME if memory in _memories(value) else Role.TENSOR
    if kind in CONTAINERS:
        items = (item for _, item in children(value, kind) if value_kind(item) is ValueKind.TENSOR)
        return Role.HOLDS if any(memory_of(item) is memory for item in items) else Role.OTHER
    if memory.holds_array(value):
        return Role.ARRAY
    if value is checkpoint:
        return Role.CHECKPOINT
    if kind is ValueKind.NAMESPACE:
        return Role.NAMESPACE
    return None if value is MISSING else Role.OTHER
