"""What PyTorch's error texts say."""

from __future__ import annotations

import errno
import re
from enum import Enum, auto
from typing import NamedTuple


class RefusalReason(Enum):
    """Why PyTorch refused a write."""

    LEAF = auto()
    VIEW = auto()
    VIEW_BASE = auto()  # the write went through, and a view of what it wrote is now used again
    OVERLAP = auto()
    INFERENCE = auto()
    DTYPE = auto()
    SHAPE = auto()  # the result is larger than the target
    FIT = auto()  # an assigned value has another shape than the slot
    OUT_GRADIENT = auto()
    RESIZE_GRADIENT = auto()
    RESIZE_STORAGE = auto()
    UNBATCHED = auto()
    UNBATCHED_RANDOM = auto()
    BATCH_STATISTICS = auto()
    BATCHED_OUT = auto()
    CAPTURED = auto()
    HISTORY = auto()  # `detach_` or `requires_grad_` on a tensor that has one
    OTHER = auto()


_STALE = re.compile(r"modified by an inplace.* is at version (\d+); expected version (\d+)")
_SHAPE = re.compile(r"\[[\w.]+ \[([\d, ]*)\]\]")
_VIEW_MAKERS = {
    "no_grad mode": "no_grad",
    "inference mode": "inference_mode",
    "BackwardHook": "backward hook",
    "custom Function": "custom Function",
    "multiple views": "several outputs",
}
_REFUSALS = {
    "leaf Variable that requires grad is being used in an in-place": RefusalReason.LEAF,
    "leaf Variable that requires grad has been used in an in-place": RefusalReason.LEAF,
    "or another view of its base has been modified inplace": RefusalReason.VIEW_BASE,
    "is being modified inplace": RefusalReason.VIEW,
    "written-to tensor refer": RefusalReason.OVERLAP,
    "Inplace update to inference tensor": RefusalReason.INFERENCE,
    "can't be cast to the desired output type": RefusalReason.DTYPE,
    "source and destination dtypes match": RefusalReason.DTYPE,
    "Expected out tensor to have dtype": RefusalReason.DTYPE,
    "must have the same scalar type": RefusalReason.DTYPE,
    "Expected self.dtype to be equal to src.dtype": RefusalReason.DTYPE,
    "doesn't match the broadcast shape": RefusalReason.SHAPE,
    "Bad in-place call": RefusalReason.SHAPE,
    "The expanded size of the tensor": RefusalReason.FIT,
    "cannot be broadcast to indexing result": RefusalReason.FIT,
    "out=... arguments don't support automatic differentiation": RefusalReason.OUT_GRADIENT,
    "cannot resize variables that require grad": RefusalReason.RESIZE_GRADIENT,
    "resize storage that is not resizable": RefusalReason.RESIZE_STORAGE,
    "but `self` not being vmapped over": RefusalReason.UNBATCHED,
    "different inplace randomness on an unbatched tensor": RefusalReason.UNBATCHED_RANDOM,
    "which will be updated in place, were not batched": RefusalReason.BATCH_STATISTICS,
    "the fallback path doesn't work on out=": RefusalReason.BATCHED_OUT,
    "would mutate a captured Tensor": RefusalReason.CAPTURED,
    "Can't detach views in-place": RefusalReason.HISTORY,
    "only change requires_grad flags of leaf variables": RefusalReason.HISTORY,
}
_WANTED = re.compile(r"result type (\w+) can't|(?:broadcast shape|output tensor size) (\[.*?\])")
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_REJECTED_PARAMETER = re.compile(r"cannot assign '.*Tensor' as parameter")


class StaleError(NamedTuple):
    found: int
    expected: int
    shape: tuple[int, ...] | None
    text: str  # the part that describes the tensor


def stale_error(error: BaseException) -> StaleError | None:
    text = str(error)
    if (versions := _STALE.search(text)) is None:
        return None
    shape = _SHAPE.search(text)
    sizes = tuple(map(int, re.findall(r"\d+", shape[1]))) if shape else None
    described = text[shape.start() : versions.end()] if shape else versions[0]
    return StaleError(int(versions[1]), int(versions[2]), sizes, described)


def refusal_reason(error: BaseException) -> RefusalReason:
    text = str(error) if isinstance(error, RuntimeError) else ""
    return next((reason for part, reason in _REFUSALS.items() if part in text), RefusalReason.OTHER)


def view_maker(error: BaseException) -> str | None:
    """What made the view that PyTorch refuses to rebase."""
    return next((maker for text, maker in _VIEW_MAKERS.items() if text in str(error)), None)


def wanted_by_result(error: BaseException) -> str | None:
    """The dtype or the shape that the result of a refused op has."""
    found = _WANTED.search(str(error))
    return found and (found[2] or _DTYPES.get(found[1], found[1].lower()))


def is_about_freed_graph(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "through the graph a second time" in str(error)


def is_about_missing_history(error: BaseException | None) -> bool:
    """Whether backward was given a loss, or asked about an input, that needs no gradient."""
    return isinstance(error, RuntimeError) and "does not require grad" in str(error)


def is_about_unused_input(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "not have been used in the graph" in str(error)


def is_about_none(error: BaseException | None) -> bool:
    return isinstance(error, TypeError | AttributeError) and "NoneType" in str(error)


def is_about_rejected_parameter(error: BaseException | None) -> bool:
    return isinstance(error, TypeError) and bool(_REJECTED_PARAMETER.search(str(error)))


_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|_STATUS_ALLOC_FAILED|std::bad_alloc",
    re.I,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is that of an allocator on any device."""
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if isinstance(error, RuntimeError):
            if type(error).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(str(error)):
                return True
        error = error.__context__
    return False
