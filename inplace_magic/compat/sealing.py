"""The private doors through which torch and Python reach outside a process."""

from __future__ import annotations

import contextlib
import functools
import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import FrameType
from typing import Any, NoReturn

import torch

from .patches import patched

# A module, and a dotted name in it.
SPAWNS = (("multiprocessing.util", "spawnv_passfds"),)
NAMED_MEMORY = (
    ("multiprocessing.shared_memory", "SharedMemory.__init__"),
    ("multiprocessing.shared_memory", "SharedMemory.unlink"),
)
# What talks to threads, processes or peers that a fork does not have, and would wait for ever.
_WORKERS = {
    ("multiprocessing.pool", "Pool"): "_check_running",
    ("multiprocessing.queues", "Queue"): "put get",
    ("multiprocessing.queues", "JoinableQueue"): "put",
    ("concurrent.futures.process", "ProcessPoolExecutor"): "submit",
    ("concurrent.futures.thread", "ThreadPoolExecutor"): "submit",
    ("torch.utils.data.dataloader", "_MultiProcessingDataLoaderIter"): "_next_data _reset",
    ("socket", "socket"): "send sendall recv recv_into",
}


def native_file_functions() -> list[tuple[Any, str, int, bool]]:
    """Those that open a path from C++: owner, name, the path's position, and whether it writes."""
    return [
        (torch._C, "PyTorchFileWriter", 0, True),
        (torch.serialization._open_zipfile_writer_file, "__init__", 1, True),
        (torch._C, "PyTorchFileReader", 0, False),
        (torch._C, "import_ir_module", 1, False),
        (torch.UntypedStorage, "from_file", 0, False),
        (torch.jit.RecursiveScriptModule, "save", 1, True),
        (torch._C.ScriptModule, "save", 1, True),
    ]


def safetensors_functions() -> tuple[Any, Any] | None:
    """Those with which safetensors writes and opens a path from Rust. None if it is not installed."""
    try:
        module = importlib.import_module("safetensors")
    except ImportError:
        return None
    return module.serialize_file, module.safe_open


def shell_functions() -> list[tuple[Any, str]]:
    """The owner and name of those that run a command with no `Popen`, and give only its status."""
    shells = "IPython.core.interactiveshell", "ipykernel.zmqshell"  # for a notebook's `!command`
    owners = os, *map(sys.modules.get, shells)
    return [(owner, "system") for owner in owners if hasattr(owner, "system")]


@contextlib.contextmanager
def announcing_saves(listener: Callable[[Any], None]) -> Iterator[None]:
    """While entered, tell `listener` of each path that `torch.save` is about to write.

    `torch.save` writes from C++, and raises no audit event.
    """
    writer = torch._C.PyTorchFileWriter

    def announce(target: Any, *args: Any) -> Any:
        listener(target)
        return writer(target, *args)

    with patched(torch._C, "PyTorchFileWriter", announce):
        yield


def make_temporary_files_in(folder: Callable[[], str]) -> None:
    """Make `tempfile` use this folder.

    There, their names are real, so native libraries and Unix sockets can use them.
    """
    module: Any = tempfile
    real = module._sanitize_params

    def sanitize(prefix: Any, suffix: Any, parent: Any) -> Any:
        is_bytes = bytes in (type(prefix), type(suffix))
        return real(prefix, suffix, folder() if parent is None and not is_bytes else parent)

    module._sanitize_params = sanitize


def keep_workers_in(folder: str) -> None:
    """Make the worker processes that a trial starts be forks on Linux, unless it asks otherwise.

    A forked worker keeps the whole seal, and a spawned one would not.
    """
    process: Any = multiprocessing.current_process()
    process._config["tempdir"] = folder  # for their sockets
    contexts: Any = multiprocessing.context
    contexts._default_context._actual_context = None  # so that `set_start_method` may be called
    if sys.platform == "linux":
        contexts._default_context._default_context = multiprocessing.get_context("fork")


def refuse_calls(names: tuple[tuple[str, str], ...], refuse: Callable[[], NoReturn]) -> None:
    for module, dotted in names:
        holder: Any = importlib.import_module(module)
        owner, _, name = dotted.rpartition(".")
        setattr(attrgetter(owner)(holder) if owner else holder, name, lambda *_, **__: refuse())


def refuse_older_workers(refuse: Callable[[], NoReturn]) -> None:
    """Those that are made from now on work as ever."""
    own: set[int] = set()

    def wrap(cls: type, name: str, otherwise: Callable[[], object]) -> None:
        real = getattr(cls, name)

        @functools.wraps(real)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if name == "__init__":
                own.add(id(self))
            return real(self, *args, **kwargs) if id(self) in own else otherwise()

        setattr(cls, name, method)

    for (module, name), methods in _WORKERS.items():
        if cls := getattr(sys.modules.get(module), name, None):
            for method in ("__init__", *methods.split()):
                wrap(cls, method, refuse)
    # Dropping an older iterator is no effect of the cell's.
    wrap(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", list)


def compile_into(folder: str) -> None:
    """Make `torch.compile` keep its files in this folder.

    No cheaper backend will do: some faults exist only in the code that Inductor generates.
    """
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TRITON_CACHE_DIR=folder)
    wrapper: Any = torch._TorchCompileInductorWrapper
    real = wrapper.__call__

    def compile_here(self: Any, *args: Any, **kwargs: Any) -> Any:
        config: Any = importlib.import_module("torch._inductor.config")
        # Its pool of workers, and its precompiled headers, lie outside the folder.
        config.compile_threads = 1
        config.cpp_cache_precompile_headers = False
        config.fallback_random = True  # as in the run as meant, which is eager
        return real(self, *args, **kwargs)

    wrapper.__call__ = compile_here


def is_compiler(frame: FrameType) -> bool:
    """Whether it runs Inductor's code, or that of Triton, which eager CUDA ops may call too."""
    return f"{frame.f_globals.get('__name__')}.".startswith(("torch._inductor.", "triton."))


def accelerators_in_use() -> list[str]:
    """The accelerators that this process has started, and MPS wherever a Mac has it.

    Asking whether one is available would itself spoil a fork, so this only looks.
    """
    kinds = ("cuda", "xpu", "mtia", torch._C._get_privateuse1_backend_name())
    modules = {kind: getattr(torch, kind, None) for kind in kinds}
    found = [kind for kind, module in modules.items() if getattr(module, "is_initialized", bool)()]
    if torch.backends.mps.is_available():
        found.append("mps")
    return found


def free_device_caches() -> None:
    """Give back the device memory that torch keeps unused, which another process cannot have."""
    for kind in accelerators_in_use():
        if empty_cache := getattr(torch.get_device_module(kind), "empty_cache", None):
            empty_cache()


def may_have_used_accelerator() -> bool:
    """Whether this process may have touched a device, so that a fork is unsafe.

    On a machine with a GPU, `is_available()` or a backward on the CPU spoils a fork too.
    """
    is_built_for_one = torch.version.cuda or torch.version.hip
    has_one = any(os.path.exists(f"/dev/{name}") for name in ("nvidiactl", "kfd", "dxg"))
    return bool(accelerators_in_use() or (is_built_for_one and has_one))
