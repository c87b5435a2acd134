"""Code that we cannot see into. Its nodes and writes are put down to the line that called it."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....compat.landmarks import CompiledCall, is_loader_worker
from ....compat.loaders import run_by_persistent_workers
from ....compat.tensors import version_of
from ...program.frames import Frame
from ...program.paths import MISSING, Found, Path, ValueKind, module_attributes, resolve, value_kind
from ...program.position import Position
from ...program.user_code import is_library_function
from ...program.walk import bound_values, tensors_under
from ...state.calls import Call
from ...state.failures import Failure
from ...state.memory import memory_of
from ...state.names import Name, find, lookup
from ...state.ops import Op, tensors_in
from ...state.run import Run
from ..mode import WatchMode
from ..nodes import NATIVE_CODE, NATIVE_REMEDY, Nodes
from ..tracer import Leave
from ..writes import Writes

_SCRIPTS = (torch.jit.ScriptFunction, torch.ScriptMethod)
_FUNCTIONS = frozenset(map(id, (types.FunctionType, types.BuiltinFunctionType, *_SCRIPTS)))
_TRANSPARENT = {*sys.stdlib_module_names, "torch", "numpy", "inplace_magic"}
_EAGER = "Use --eager to run it as plain Python, and have it checked."


class Opaque:
    def __init__(self, run: Run, nodes: Nodes, writes: Writes) -> None:
        self._run = run
        self._nodes = nodes
        self._writes = writes
        run.events.site_found.add(self._on_site_found)

    def enter_compiled(self, mode: WatchMode, compiled: CompiledCall) -> Leave | None:
        if self._run.limits.eager:
            return None
        function = compiled.function
        owner = getattr(function, "__self__", function)
        name = getattr(owner, "__name__", type(owner).__name__)
        reachable = [owner, *compiled.args, *bound_values(function, with_globals=True)]
        op = Op(name, compiled=name)
        return self._enter(mode, f"torch.compile's `{name}`", _EAGER, op, reachable)

    def enter_script(self, mode: WatchMode, module: torch.nn.Module, args: Any) -> Leave:
        return self._enter(mode, NATIVE_CODE, NATIVE_REMEDY, Op("forward"), [module, args])

    def enter_export(self, mode: WatchMode) -> Leave:
        return self._enter(mode, "tracing or export", "Watch the plain model too.", Op(""))

    def enter_transformed_function(self, mode: WatchMode, name: str) -> Leave:
        what = f"`{name}` under a torch.func transform"
        return self._enter(mode, what, "Watch it outside the transform too.", Op(name))

    def enter_attention(self, mode: WatchMode, module: torch.nn.Module) -> Leave | None:
        """Look away from an attention layer that may take its fast path.

        Any function mode would turn its fast path off, which moves the results.
        """
        if not _may_take_fast_path(module):
            return None
        remedy = "Call `.train()` on it, or enable gradients, to have it checked."
        return self._enter(mode, "the inference fast path of attention", remedy, Op(""))

    def note_process(self, process: object) -> None:
        """Say that another process is not checked.

        A DataLoader's workers are left to `note_loader`: no graph can come back from them.
        """
        if not is_loader_worker(process):
            remedy = "Put `with inplace_magic.watch():` in the function that it runs."
            self._run.blind_spot("another process", self._run.frame.position(), remedy)

    def note_loader(self, loader: Any) -> None:
        """Say that persistent workers are not checked, if they run the user's code.

        Other workers start each epoch from a fresh copy of the data set, so their writes are gone.
        """
        if any(
            value_kind(part) is ValueKind.USER_OBJECT or _is_users_function(part)
            for part in run_by_persistent_workers(loader)
        ):
            remedy = "Use `num_workers=0` to have your data set checked."
            position = self._run.frame.position()
            self._run.blind_spot("a DataLoader's persistent workers", position, remedy)

    def _enter(
        self, mode: WatchMode, what: str, remedy: str, op: Op, reachable: Iterable[Any] = ()
    ) -> Leave:
        position = self._run.frame.position()
        self._run.blind_spot(what, position, remedy)
        self._nodes.account_until_now(position)
        found = [item for value in reachable for item in _tensors_of(value)]
        tensors = list({id(tensor): tensor for tensor in found}.values())
        self._nodes.read_histories(tensors)
        versions = [version_of(tensor) for tensor in tensors]
        call = Call(op, None, (), {}, position, from_user=True)
        resume = mode.suspend()

        def leave(result: Any, error: BaseException | None) -> None:
            resume(result, error)
            self._nodes.account_until_now(position, op.compiled or "")
            self._finish(call, zip(tensors, versions, strict=True))
            self._nodes.read_histories(_tensors_of(result))
            if error is not None and op.compiled:
                self._run.events.call_failed.emit(call, error)
                self._run.explain(Failure(error, call))

        return leave

    def _finish(self, call: Call, versions: Iterable[tuple[Tensor, int | None]]) -> None:
        self._writes.add_moved(call, versions)
        self._writes.finish(call)
        self._nodes.read_histories([target.tensor for target in call.targets])

    def _on_site_found(self, frame: Frame) -> None:
        """Compare versions around a line that may write unseen.

        `set_`, TorchScript and other libraries' C++ pass no mode and have no frame.
        """
        statement = frame.statement
        callees = [(path, find(frame, path)[1]) for path in statement.callees]
        functions = [found.value for _, found in callees if not found.rest]
        if "set_" in statement.method_names or any(map(_may_run_native_code, functions)):
            frame.site.listeners.append(self._compare_versions)
        elif variables := [path for path, found in callees if _is_variable(found)]:
            # In `for f in steps: f(x)`, the first round says nothing of the next.
            test = partial(_names_native_code, variables)
            frame.site.triggers.append((test, self._compare_versions))

    def _compare_versions(self, frame: Frame) -> None:
        # Names are kept and not tensors, which would live longer than they do unwatched.
        before: dict[int, tuple[Name, int | None]] = {
            id(tensor): ((namespace, path), version_of(tensor))
            for namespace, path, tensor in self._run.names.mentioned(frame)
        }
        start = frame.position()
        self._nodes.account_until_now(start)
        callees = [find(frame, path)[1].value for path in frame.statement.callees]
        if before and any(_is_native(callee) for callee in callees):
            self._run.blind_spot(NATIVE_CODE, start, NATIVE_REMEDY)

        def after(frame: Frame) -> None:
            position = Position(start.site, -1, start.iterations, start.clock)
            self._run.thread.last_clock = start.clock
            self._nodes.account_until_now(position)
            moved = []
            for identity, (name, version) in before.items():
                if (tensor := lookup(name)) is not MISSING and id(tensor) == identity:
                    memory = memory_of(tensor)
                    if not (memory and memory.recent and memory.recent[-1][0].clock >= start.clock):
                        moved.append((tensor, version))
            op = "set_" if "set_" in frame.statement.method_names else "native code"
            self._finish(Call(Op(op), None, (), {}, position, from_user=True), moved)

        frame.at_end.append(after)


def _is_users_function(value: Any) -> bool:
    function = value.func if type(value) is partial else value
    if type(function) is types.MethodType:
        function = function.__func__
    return type(function) is types.FunctionType and not is_library_function(function)


def _package_of(function: Any) -> str:
    return str(function.__module__ or "builtins").partition(".")[0]


def _is_native(callee: Any) -> bool:
    if type(callee) is types.BuiltinFunctionType:
        return _package_of(callee) not in _TRANSPARENT
    return type(callee) in _SCRIPTS


def _may_run_native_code(callee: Any) -> bool:
    if is_library_function(callee):
        return _package_of(callee) not in _TRANSPARENT
    return _is_native(callee)


def _is_variable(callee: Found) -> bool:
    """Whether the user's code holds what is called: it is no method, builtin or module's member."""
    if callee.rest or callee.value is MISSING:
        return False
    return not (callee.owners and issubclass(type(callee.owners[-1]), types.ModuleType))


def _names_native_code(paths: list[Path], frame: Frame) -> bool:
    """Whether any of the paths leads, just now, to something that may run native code."""
    roots: dict[str, Any] = {}  # reading a function's variables is slow
    for path in paths:
        if path.root not in roots:
            roots[path.root] = frame.value_of(path.root)
        root = roots[path.root]
        callee = resolve(root, path, frame.locals).value if path.links else root
        if id(type(callee)) in _FUNCTIONS and _may_run_native_code(callee):
            return True
    return False


def _tensors_of(value: Any) -> list[Tensor]:
    if issubclass(type(value), torch.jit.ScriptModule):
        return tensors_in([*value.parameters(), *value.buffers()])
    return [tensor for _, tensor in tensors_under(value)]


def _may_take_fast_path(module: torch.nn.Module) -> bool:
    if module_attributes(module).get("training", True):
        return False
    return not torch.is_grad_enabled() or any(
        not any(p.requires_grad for p in part.parameters())
        for part in (module, *getattr(module, "layers", ())[:1])
    )
