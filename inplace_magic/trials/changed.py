"""Finds what the failed run has left in the tensors from before the cell, apart from training."""

from __future__ import annotations

import contextlib
import ctypes
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compat.modes import unobserved
from ..compat.storages import array_is_owned, is_owned
from ..compat.tensors import base_of, is_ordinary, version_of
from ..source.uses import uses_of
from .leftovers import Left, Leftover, Route, has_zero_grad, pickled_values
from .program import Program
from .variables import is_array, objects_under, users_names, values_under

MAX_BYTES_READ = 2**30  # past these, a tensor is known by its version and a sample
MAX_BYTES_SENT = 2**28  # of changed values, to the trials that tell whether they matter
SAMPLE = 1024


class _AsItWas(NamedTuple):
    """An older tensor or array, as it was before the run."""

    routes: list[Route]
    identity: int
    is_read_whole: bool
    fingerprint: object
    layout: object
    is_leaf: bool  # that requires grad
    version: int | None  # of one with a history, and None of any other


class Changes:
    """Tells what a run has left in the older tensors.

    Make it before the run. It holds no tensor, so that the run frees what it always did.
    """

    def __init__(self, program: Program) -> None:
        self._variables = variables = program.variables
        self._uses = uses_of(program.source)
        self._room: float = MAX_BYTES_READ
        roots = [name for name in users_names(variables) if name not in self._uses.made_anew]
        # A tensor keeps the first name under which it is met.
        roots.sort(key=lambda name: (_is_optimizer(variables[name]), name not in self._uses.words))
        self._roots = {name: id(variables[name]) for name in roots}
        self._before: dict[str, _AsItWas] = {}
        seen: dict[int, tuple[Any, _AsItWas]] = {}
        with unobserved():
            for root in roots:
                for name, value in _tensors_under(root, variables[root]):
                    if id(value) not in seen:
                        self._before[name] = self._as_it_is(value)
                        seen[id(value)] = value, self._before[name]
                    seen[id(value)][1].routes.append(Route(root, name))

    def _as_it_is(self, value: Any) -> _AsItWas:
        whole = _size(value) <= self._room
        self._room -= _size(value) if whole else 0
        version = version_of(value) if _has_history(value) else None
        marks = fingerprint(value, whole), _layout(value)
        return _AsItWas([], id(value), whole, *marks, _is_trained_leaf(value), version)

    def found(self) -> list[Leftover]:
        """The leftovers. Weights, and what modules and optimizers keep, may change as they like."""
        now: dict[str, Any] = {}
        trained: set[int] = set()
        with unobserved():
            for root, identity in self._roots.items():
                holder = self._variables.get(root)
                is_made_anew = root in self._uses.bound_first and id(holder) != identity
                if not is_made_anew:
                    now.update(_tensors_under(root, holder))
                    trained.update(map(id, _training_state(root, holder)))
            self._room = MAX_BYTES_SENT
            found: list[Leftover] = []
            for name, before in self._before.items():
                if name in now and before.is_leaf:
                    found += self._of_leaf(name, before, now)
                elif name in now and not name.endswith(".grad"):
                    found += self._of_data(before, now[name], is_training=id(now[name]) in trained)
        return found

    def _of_leaf(self, name: str, before: _AsItWas, now: dict[str, Any]) -> Iterator[Leftover]:
        """The leftovers of a trained leaf. `now` has every tensor by its name."""
        leaf, routes = now[name], tuple(before.routes)
        if not _is_trained_leaf(leaf):
            if id(leaf) != before.identity:  # and was not just frozen
                yield Leftover(Left.NO_LEAF, routes)
        elif (gradient := now.get(f"{name}.grad")) is not None:
            old = self._before.get(f"{name}.grad")
            is_same = old and old.fingerprint == fingerprint(gradient, old.is_read_whole)
            if not is_same and (not _is_dense(gradient) or gradient.any()):
                yield Leftover(Left.GRADIENT, routes)
        last = routes[-1]
        if id(leaf) != before.identity and id(now.get(last.name)) == before.identity:
            if _is_optimizer(self._variables[last.root]):
                yield Leftover(Left.OLD_LEAF, routes)

    def _of_data(self, before: _AsItWas, value: Any, is_training: bool) -> Iterator[Leftover]:
        routes, is_same_object = tuple(before.routes), id(value) == before.identity
        if before.version is not None and is_same_object:
            if version_of(value) != before.version:
                yield Leftover(Left.WRITTEN_HISTORY, routes)
            return
        if _has_history(value):
            yield Leftover(Left.GRAPH, routes)
        if not is_training and fingerprint(value, before.is_read_whole) != before.fingerprint:
            is_same = is_same_object and _layout(value) == before.layout and not _has_history(value)
            values = self._to_send(value) if before.version is None else None
            yield Leftover(Left.VALUES, routes, is_same, values)

    def _to_send(self, value: Any) -> bytes | None:
        if not _is_safe_to_read(value) or value.nbytes > self._room:
            return None
        self._room -= value.nbytes
        return pickled_values(value)

    def is_trained(self, root: str) -> bool:
        """Whether a variable holds a model, an optimizer, or a leaf that may have been updated."""
        holder = self._variables.get(root)
        with unobserved():
            leaves = [pair for pair in _tensors_under(root, holder) if _is_trained_leaf(pair[1])]
            was_updated = any(version_of(t) or f"{name}.grad" in self._before for name, t in leaves)
            return was_updated or bool(_training_state(root, holder))


def _training_state(root: str, holder: object) -> list[Any]:
    """The tensors and arrays that the modules and optimizers under a variable keep."""
    found: dict[int, Any] = {}
    outer: list[str] = []
    with contextlib.suppress(Exception):  # as for `_tensors_under`
        for name, value in objects_under(root, holder):
            if has_zero_grad(value) and not name.startswith(tuple(outer)):
                outer.append(f"{name}.")
                found |= {id(tensor): tensor for _, tensor in _tensors_under(name, value)}
    return list(found.values())


def _has_history(value: Any) -> bool:
    """Whether it was computed with autograd on. A view's own node is not read, which could raise."""
    return not is_array(value) and base_of(value).grad_fn is not None


def _is_trained_leaf(value: Any) -> bool:
    return not is_array(value) and value.requires_grad and not _has_history(value)


def _layout(value: Any) -> object:
    return (value.shape, value.dtype) if is_array(value) or _is_dense(value) else None


def _is_optimizer(value: object) -> bool:
    return issubclass(type(value), torch.optim.Optimizer)


def _tensors_under(root: str, holder: object) -> list[tuple[str, Any]]:
    found = []
    with contextlib.suppress(Exception):  # no odd object may stop the user's own run
        for name, value in values_under(root, holder):
            if is_array(value):
                if value.ndim and not value.dtype.hasobject:
                    found.append((name, value))
            elif issubclass(type(value), Tensor) and is_ordinary(value.__class__):
                found += [] if value.is_meta else [(name, value)]
    return found


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _size(value: Any) -> float:
    is_readable = is_array(value) or (value.is_cpu and _is_dense(value))
    return value.nbytes if is_readable else float("inf")


def fingerprint(value: Any, whole: bool) -> object:
    """Something that changes with a tensor's values. Unless `whole`, only a sample is read."""
    with contextlib.suppress(Exception):  # as above
        return _read(value, whole)
    return None


def _is_safe_to_read(value: Any) -> bool:
    """Whether its bytes can be read, as mapped ones cannot: see NOTE [Memory that can vanish]."""
    if is_array(value):
        return array_is_owned(value)
    if not _is_dense(value):
        return False
    return value.untyped_storage().nbytes() > 0 and is_owned(value.untyped_storage())


def _read(value: Any, whole: bool) -> object:
    if not _is_safe_to_read(value):
        return value.shape if is_array(value) else version_of(value)
    if is_array(value):
        part = value if whole else value.flat[:: value.size // SAMPLE + 1]
        return value.shape, zlib.crc32(part.ravel().view("uint8"))
    part = value.data
    if not whole:
        part = part[tuple(slice(None, None, size // 32 + 1) for size in part.shape)]
    # `.numpy()` would mark the storage as one that cannot be resized.
    part = part.resolve_conj().resolve_neg().cpu().contiguous()
    contents = (ctypes.c_char * part.nbytes).from_address(part.data_ptr()) if part.nbytes else b""
    return value.shape, zlib.crc32(contents), None if whole else version_of(value)
