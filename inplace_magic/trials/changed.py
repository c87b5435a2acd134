"""Finds the tensors from before the cell that its failed run has changed."""

from __future__ import annotations

import contextlib
import ctypes
import zlib
from typing import Any

import torch
from torch import Tensor

from ..compat.modes import unobserved
from ..compat.storages import array_is_owned, is_owned
from ..compat.tensors import is_ordinary, version_of
from ..source.uses import uses_of
from .program import Program
from .variables import is_array, users_names, values_under

MAX_BYTES_READ = 2**30  # past these, a tensor is known by its version and a sample
SAMPLE = 1024


class Changes:
    """Tells which older tensors a run has changed.

    Make it before the run. It holds no tensor, so that the run frees what it always did.
    """

    def __init__(self, program: Program) -> None:
        self._variables = variables = program.variables
        self._uses = uses_of(program.source)
        self._room: float = MAX_BYTES_READ
        self._read_whole: set[str] = set()
        roots = [name for name in users_names(variables) if name not in self._uses.made_anew]
        # A tensor keeps the first name under which it is met.
        roots.sort(key=lambda name: (_is_optimizer(variables[name]), name not in self._uses.words))
        self._roots = {name: id(variables[name]) for name in roots}
        self._before: dict[str, object] = {}
        seen: dict[int, Any] = {}
        with unobserved():
            for root in roots:
                for name, value in _tensors_under(root, variables[root]):
                    if id(value) in seen:
                        continue
                    seen[id(value)] = value
                    if _size(value) <= self._room:
                        self._room -= _size(value)
                        self._read_whole.add(name)
                    self._before[name] = _fingerprint(value, name in self._read_whole)

    def found(self) -> dict[str, str]:
        """The name of each, such as `head.weight.grad`, and the variable that it is under."""
        changed = {}
        with unobserved():
            for root, identity in self._roots.items():
                holder = self._variables.get(root)
                if root in self._uses.bound_first and id(holder) != identity:
                    continue  # the cell makes it anew
                for name, value in _tensors_under(root, holder):
                    if name in self._before:
                        if _fingerprint(value, name in self._read_whole) != self._before[name]:
                            changed[name] = root
                    elif name.removesuffix(".grad") in self._before:
                        changed[name] = root
        return changed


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


def _fingerprint(value: Any, whole: bool) -> object:
    with contextlib.suppress(Exception):  # as above
        return _read(value, whole)
    return None


def _read(value: Any, whole: bool) -> object:
    # Mapped memory is not read: see NOTE [Memory that can vanish].
    if is_array(value):
        if not array_is_owned(value):
            return value.shape
        part = value if whole else value.flat[:: value.size // SAMPLE + 1]
        return value.shape, zlib.crc32(part.ravel().view("uint8"))
    if not _is_dense(value) or not value.untyped_storage().nbytes():
        return version_of(value)
    if not is_owned(value.untyped_storage()):
        return version_of(value)
    part = value.data
    if not whole:
        part = part[tuple(slice(None, None, size // 32 + 1) for size in part.shape)]
    # `.numpy()` would mark the storage as one that cannot be resized.
    part = part.resolve_conj().resolve_neg().cpu().contiguous()
    contents = (ctypes.c_char * part.nbytes).from_address(part.data_ptr()) if part.nbytes else b""
    return value.shape, zlib.crc32(contents), None if whole else version_of(value)
