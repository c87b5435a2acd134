"""Checksums of tensors, which notice a change where there is no room for a copy.

Call these under `unobserved()`.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import torch
import xxhash
from torch import Tensor

from .snapshots import chunks, in_memory_order

Checksum = bytes | Tensor  # a device's stays there, so that taking it waits for nothing

_CHUNK = 1 << 21  # elements at a time, which bounds the memory needed
_WORDS = {1: torch.int8, 2: torch.int16}
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)  # odd, so multiplying loses no bit


def checksum(tensor: Tensor) -> Checksum:
    """A digest that is equal for tensors with the same bits and order of strides."""
    tensor = in_memory_order(tensor.detach())
    parts = chunks(tensor.view(-1) if tensor.is_contiguous() else tensor, _CHUNK)
    if not tensor.is_cpu:
        return torch.stack([mixed_sum(part) for part in parts])
    digest = xxhash.xxh3_64()
    for part in parts:
        part = part.contiguous()
        if part.data_ptr():
            digest.update((ctypes.c_char * part.nbytes).from_address(part.data_ptr()))
    return digest.digest()


def array_checksum(array: Any) -> Checksum:
    """A digest of a NumPy array that the program has just written, so that it is safe to read."""
    return xxhash.xxh3_64_digest(sys.modules["numpy"].ndarray.tobytes(array))


def mixed_sum(tensor: Tensor) -> Tensor:
    """A sum of its words, each scrambled together with its position.

    Torch's own `hash_tensor` is an XOR, which is the same for four ones and four twos.
    """
    words = tensor.contiguous().view(-1).view(_WORDS.get(tensor.itemsize, torch.int32))
    mixed = torch.arange(len(words), device=words.device).mul_(1 << 32).add_(words)
    for multiplier in _MULTIPLIERS:
        mixed.mul_(multiplier)
        mixed.bitwise_xor_(mixed >> 31)
    return mixed.sum()


def are_equal(one: Checksum, other: Checksum) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return torch.equal(one, other)
    return type(one) is type(other) and one == other
