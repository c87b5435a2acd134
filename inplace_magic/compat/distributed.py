"""What we know of `torch.distributed`: its collectives, FSDP and DistributedDataParallel."""

from __future__ import annotations

from typing import Any

import torch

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
