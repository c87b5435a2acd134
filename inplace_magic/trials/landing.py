"""In the run as meant, a write that was lost, refused or hidden lands where it was aimed.

This works on the tensors and not on the text, so it owes nothing to the edit that it is to judge.
"""

from __future__ import annotations

import ast
import contextlib
import linecache
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..compat.errors import RefusalReason, refusal_reason, wanted_by_result
from ..compat.frames import running_frames, span_at
from ..compat.modes import hidden_from_modes
from ..compat.patches import patched
from ..compat.tensors import base_of
from ..findings.meant import Aim, Landing
from ..record.program.paths import is_tensor
from ..record.program.user_code import is_user_frame
from ..record.state.memory import memory_of
from ..record.state.ops import Args, Kwargs, Op, describe, substitute, tensors_in

MAX_COPIES = 64  # that are remembered


class _Derived(NamedTuple):
    """A tensor that an op on an aimed line has made from another."""

    tensor: Tensor
    source: Tensor
    key: tuple[Any, ...]  # the index that it was taken with, if it was
    is_aimed_at: bool


class Landings:
    """Makes the writes of some aims land, and notes which of them have."""

    def __init__(self, aims: frozenset[Aim]) -> None:
        self.unmet = set(aims)
        self._aims = aims
        self._copies: deque[_Derived] = deque(maxlen=MAX_COPIES)

    def mode(self) -> contextlib.AbstractContextManager[Any]:
        """What each thread has to enter."""
        return _Mode(self._run) if self._aims else contextlib.nullcontext()

    def _here(self) -> tuple[bool, Landing | None]:
        """Whether the user's running line has an aim, and the landing for its expression."""
        frame = next(filter(is_user_frame, running_frames(sys._getframe())), None)
        if frame is None:
            return False, None
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        on_line = [aim for aim in self._aims if aim.line == line]
        for aim in on_line:
            if aim.end in (None, span_at(frame.f_code, frame.f_lasti)[3]):
                self.unmet.discard(aim)
                return True, aim.landing
        return bool(on_line), None

    def _run(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        op = describe(func)
        is_on_line, landing = self._here() if op.is_recorded else (False, None)
        with hidden_from_modes():
            written = op.targets(args, kwargs) if op.is_recorded else []
        result = _landed(landing, op, func, args, kwargs, written)
        if landing is Landing.KEEP_RESULT or (landing is Landing.SET_DATA and op.sets):
            self._write_back(args[0])
        elif is_on_line and args and is_tensor(args[0]) and is_tensor(result) and not written:
            if not _shares_memory(result, args[0]):
                key = args[1:] if op.name == "__getitem__" else ()
                self._copies.appendleft(_Derived(result, args[0], key, landing is Landing.COPY))
        for tensor in written:
            if (copy := self._copy_under(tensor)) and copy.is_aimed_at:
                self._write_back(tensor)
        return result

    def _copy_under(self, tensor: Tensor) -> _Derived | None:
        return next((copy for copy in self._copies if _shares_memory(copy.tensor, tensor)), None)

    def _write_back(self, tensor: Tensor) -> None:
        """Put a tensor's values where they were copied from, and so on back to the first."""
        while copy := self._copy_under(tensor):
            values, tensor = copy.tensor, copy.source
            if copy.key:
                tensor[copy.key[0]] = values
            elif values.is_floating_point() and not tensor.is_floating_point():
                tensor.data = values.detach().clone()
            else:
                tensor.copy_(values.reshape(tensor.shape))

    @contextlib.contextmanager
    def in_state_dicts(self) -> Iterator[None]:
        """A block in which an entry that an aimed line sets in a `state_dict()` is copied in."""
        usual, here = torch.nn.Module.state_dict, self._here

        class StateDict(OrderedDict[str, Any]):
            def __setitem__(self, key: str, value: Any) -> None:
                if key in self and here()[1] is Landing.SET_ENTRY:
                    value = self[key].detach().copy_(value)
                super().__setitem__(key, value)

        def state_dict(module: Any, *args: Any, **kwargs: Any) -> Any:
            found = usual(module, *args, **kwargs)
            if args or "destination" in kwargs:  # it is filling its parent's
                return found
            entries = StateDict(found)
            vars(entries).update(vars(found))
            return entries

        with contextlib.ExitStack() as stack:
            if any(aim.landing is Landing.SET_ENTRY for aim in self._aims):
                stack.enter_context(patched(torch.nn.Module, "state_dict", state_dict))
            yield


class _Mode(TorchFunctionMode):
    def __init__(self, run: Callable[[Any, Args, Kwargs], Any]) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return self._run(func, args, kwargs or {})


def _shares_memory(one: Tensor, other: Tensor) -> bool:
    with hidden_from_modes():
        return memory_of(one) is memory_of(other)


def _landed(
    landing: Landing | None, op: Op, func: Any, args: Args, kwargs: Kwargs, written: list[Tensor]
) -> Any:
    """The result of one call, run as its landing asks."""
    if landing is Landing.RECORD_DATA and op.name == "data":
        return args[0]
    if landing in (Landing.RECORD_DATA, Landing.SET_DATA) and op.sets == "data":
        if args[0] is not args[1]:  # as it is in the second half of `y.data += 1`
            args[0].copy_(args[1])
        return None
    if landing is Landing.ADD_UP and op.name == "__setitem__":
        return _add_up(*args)
    if landing is Landing.KEEP_RESULT:
        if "inplace" in kwargs:
            return func(*args, **{**kwargs, "inplace": True})
        return getattr(args[0], f"{op.name}_")(*args[1:], **kwargs)
    if landing is Landing.RECORD_LEAF and written and base_of(written[0]).is_leaf:
        base_of(written[0]).requires_grad_(False)
    if landing is Landing.REFUSED and written:
        return _let_through(func, args, kwargs, written[0])
    return func(*args, **kwargs)


def _add_up(tensor: Tensor, index: Any, values: Tensor) -> None:
    """`tensor[index] = values`, with each repeat of an index adding its own change."""
    positions = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)[index]
    tensor.put_(positions, (values - tensor[index]).to(tensor.dtype), accumulate=True)


def _let_through(func: Any, args: Args, kwargs: Kwargs, target: Tensor) -> Any:
    """The result of a call, once its target has been made to fit."""
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        reason, wanted = refusal_reason(error), wanted_by_result(error)
        sources = [t for t in tensors_in((*args, *kwargs.values())) if t is not target]
        if reason is RefusalReason.OUT_GRADIENT:
            return _copy_into(kwargs["out"], func(*args, **{**kwargs, "out": None}))
        if reason is RefusalReason.DTYPE and not wanted and target.is_floating_point():
            converted = {id(t): t.to(target.dtype) for t in sources if t.is_floating_point()}
            return func(*substitute(args, converted), **substitute(kwargs, converted))
        if target._base is not None:  # its base could not follow
            raise
        if reason is RefusalReason.DTYPE:
            target.data = target.data.to(getattr(torch, wanted) if wanted else sources[-1].dtype)
        elif reason is RefusalReason.SHAPE and wanted:
            target.data = target.data.expand(ast.literal_eval(wanted)).clone()
        else:
            raise
    return _let_through(func, args, kwargs, target)


def _copy_into(out: Any, result: Any) -> Any:
    for tensor, values in zip(tensors_in((out,)), tensors_in((result,)), strict=True):
        if tensor.shape != values.shape:
            tensor.resize_(values.shape)
        tensor.copy_(values)
    return out
