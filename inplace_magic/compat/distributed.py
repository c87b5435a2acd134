"""What we know of `torch.distributed`: its collectives, FSDP and DistributedDataParallel."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .sealing import refuse_calls

# What each collective writes is its first argument.
REDUCTIONS = frozenset(("all_reduce", "all_reduce_coalesced", "reduce"))
COLLECTIVES = REDUCTIONS.union(
    "broadcast recv irecv scatter all_gather all_gather_single all_gather_into_tensor reduce_scatter "
    "reduce_scatter_single reduce_scatter_tensor all_to_all all_to_all_single".split()
)

# It broadcasts a model's buffers from C++ before each forward pass, and puts their versions back.
DDP_BUFFER_SYNC = "torch.nn.parallel.distributed", "DistributedDataParallel._sync_buffers"


def is_collective(func: Any) -> bool:
    is_torchs = getattr(func, "__module__", "") == "torch.distributed.distributed_c10d"
    return is_torchs and func.__name__ in COLLECTIVES


def has_other_ranks(group: Any) -> bool:
    return torch.distributed.get_world_size(group) > 1


def is_sharding_hook(hook: Any) -> bool:
    """Whether it is FSDP's hook, which gathers a module's weights before its backward."""
    function = getattr(hook, "func", hook)
    return str(getattr(function, "__module__", "")).startswith("torch.distributed.fsdp")


def rank_and_world_size() -> tuple[int, int] | None:
    distributed = torch.distributed
    in_use = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if in_use else None


def shared_store() -> Any:
    """The key-value store that all ranks share, or None if there is no process group."""
    try:
        return torch.distributed.distributed_c10d._get_default_store()
    except (AttributeError, ValueError):
        return None


def is_lost_peer(error: BaseException) -> bool:
    """Whether it is what a collective raises once another rank has left."""
    if isinstance(error, getattr(torch.distributed, "DistError", ())):
        return True
    return isinstance(error, RuntimeError) and "by peer" in str(error)


# Every collective passes one of these: a module, and a dotted name in it.
_GATEWAYS = (
    ("torch.distributed.distributed_c10d", "_get_default_group"),
    ("torch.distributed.distributed_c10d", "_rank_not_in_group"),
    ("torch.nn.parallel.distributed", "_get_default_group"),
    ("torch.nn.parallel", "DistributedDataParallel.forward"),
)


def refuse_other_ranks(rank: tuple[int, int] | None, refuse: Callable[[], NoReturn]) -> None:
    """Keep a trial from talking to other ranks.

    The code under trial still learns its rank, so it takes the branches that the cell took.
    """
    distributed: Any = torch.distributed
    if not distributed.is_available():
        return
    join = distributed.init_process_group

    def join_alone(*args: Any, **kwargs: Any) -> None:
        given = inspect.signature(join).bind(*args, **kwargs).arguments
        if rank or int(given.get("world_size", os.environ.get("WORLD_SIZE", 0))) != 1:
            refuse()
        join(given.get("backend"), store=distributed.HashStore(), rank=0, world_size=1)

    distributed.init_process_group = join_alone
    if rank:
        refuse_calls(_GATEWAYS, refuse)
        distributed.is_initialized = lambda: True
        distributed.get_rank = lambda group=None: refuse() if group else rank[0]
        distributed.get_world_size = lambda group=None: refuse() if group else rank[1]
