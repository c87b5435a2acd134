"""The bytes of tensors and arrays. Those that overlap here will overlap in the worker too."""

from __future__ import annotations

import ctypes
import importlib
import os
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import torch

_ALIGNMENT = 16


class Piece(NamedTuple):
    """A storage, or the range of bytes that an array reaches."""

    address: int
    size: int
    device: str = "cpu"
    resizable: bool = False
    array: tuple[Any, ...] | None = None  # class, shape, dtype, offset, strides, writeable


@dataclass
class MemoryBlock:
    start: int
    end: int
    pieces: dict[int, Piece] = field(default_factory=dict)  # by number


def piece_of(holder: Any) -> Piece:
    if isinstance(holder, torch.UntypedStorage):
        return Piece(holder.data_ptr(), holder.nbytes(), str(holder.device), holder.resizable())
    reach = [(size - 1) * step for size, step in zip(holder.shape, holder.strides, strict=True)]
    back = -sum(step for step in reach if step < 0)
    layout = holder.shape, holder.dtype, back, holder.strides, holder.flags.writeable
    size = sum(map(abs, reach)) + holder.itemsize
    return Piece(holder.ctypes.data - back, size, array=(type(holder), *layout))


def _bytes_at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address) if size else bytearray()


def _moved(storage: torch.UntypedStorage, device: str) -> torch.UntypedStorage:
    """A copy on another device. It goes as a tensor, since a storage's own `to` fails on MPS."""
    flat = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return flat.to(device).untyped_storage()


def write(holders: list[Any], file: IO[bytes]) -> list[MemoryBlock]:
    pieces = dict(enumerate(map(piece_of, holders)))
    blocks: list[MemoryBlock] = []
    last = None
    for number, piece in sorted(pieces.items(), key=lambda item: item[1].address):
        is_shared = piece.device == "cpu" and not piece.resizable and piece.size > 0
        block = last if is_shared and last and piece.address < last.end else None
        if block is None:
            blocks.append(block := MemoryBlock(piece.address, piece.address))
        block.end = max(block.end, piece.address + piece.size)
        block.pieces[number] = piece
        last = block if is_shared else last
    for block in blocks:
        number, piece = next(iter(block.pieces.items()))
        on_cpu = None if piece.device == "cpu" else _moved(holders[number], "cpu")
        start = block.start if on_cpu is None else on_cpu.data_ptr()
        _write_through_kernel(file.fileno(), _bytes_at(start, block.end - block.start))
    return blocks


def _write_through_kernel(descriptor: int, contents: Any) -> None:
    """Write unbuffered, so that a mapping that is gone raises `OSError` and does not crash."""
    rest = memoryview(contents)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def read(blocks: list[MemoryBlock], file: Any) -> dict[int, Any]:
    holders: dict[int, Any] = {}
    for block in blocks:
        number, first = next(iter(block.pieces.items()))
        if first.device != "cpu" or first.resizable or not first.size:
            storage = torch.UntypedStorage(first.size, device="cpu")
            file.readinto(_bytes_at(storage.data_ptr(), first.size))
            holders[number] = storage if first.device == "cpu" else _moved(storage, first.device)
            continue
        padding = block.start % _ALIGNMENT
        memory = bytearray(padding + block.end - block.start)
        file.readinto(memoryview(memory)[padding:])
        for number, piece in block.pieces.items():
            holders[number] = _over(memory, padding + piece.address - block.start, piece)
    return holders


def _over(memory: bytearray, offset: int, piece: Piece) -> Any:
    if piece.array is None:
        flat = torch.frombuffer(memory, dtype=torch.uint8, count=piece.size, offset=offset)
        return flat.untyped_storage()
    cls, shape, dtype, back, strides, writeable = piece.array
    ndarray = importlib.import_module("numpy").ndarray
    array = ndarray.__new__(cls, shape, dtype, memory, offset + back, strides)
    array.flags.writeable = writeable
    return array
