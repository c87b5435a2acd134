"""Run by `test_ranks.py`. It forks into two ranks, which play each scene plain and watched."""

import json
import os
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import inplace_magic


def reduced(then):
    x = torch.ones(2, requires_grad=True)
    y = x * (dist.get_rank() + 1)
    dist.all_reduce(y)
    then(y).sum().backward()
    return x.grad


def gathered(keeps_own):
    x, scale = torch.ones(2, requires_grad=True), torch.ones((), requires_grad=True)
    mine, slots = x * 2, [torch.empty(2), torch.empty(2)]
    dist.all_gather(slots, mine)
    if keeps_own:
        slots[dist.get_rank()] = mine
    (torch.cat(slots) * scale).square().sum().backward()
    return x.grad


def gathered_with_history():
    x = torch.ones(2, requires_grad=True)
    torch.cat(dist.nn.all_gather(x * 2)).square().sum().backward()
    return x.grad


def sharded(is_in_place):
    layer = fully_shard(nn.Linear(4, 4), mesh=init_device_mesh("cpu", (2,)))
    layer.set_reshard_after_forward(True)
    x = torch.ones(2, 3, 4, requires_grad=True)
    out = layer(x)
    out = out.add_(1) if is_in_place else out + 1
    out.square().sum().backward()
    return x.grad


def two_views(rank_differs):
    layer = nn.Linear(2, 2)
    layer.register_buffer("gain", torch.ones(2))
    layer.register_forward_hook(lambda module, _, out: out * module.gain)
    model = nn.parallel.DistributedDataParallel(layer)
    layer.register_forward_pre_hook(
        lambda module, _: setattr(module, "gain", torch.ones(2) + rank_differs * dist.get_rank())
    )
    left = model(torch.ones(2))
    right = model(torch.zeros(2))
    (left - right).square().sum().backward()
    return layer.weight.grad


SCENES = {
    "reduced, then squared": lambda: reduced(torch.square),
    "reduced, then halved": lambda: reduced(lambda y: y / 2),
    "gathered": lambda: gathered(False),
    "gathered, with its own slot": lambda: gathered(True),
    "gathered with history": gathered_with_history,
    "sharded": lambda: sharded(False),
    "sharded, then written": lambda: sharded(True),
    "buffers differ": lambda: two_views(True),
    "buffers agree": lambda: two_views(False),
}


def outcome(scene):
    torch.manual_seed(0)
    try:
        return repr(scene())
    except RuntimeError as error:
        return str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rank = int(os.fork() != 0)
    dist.init_process_group("gloo", sys.argv[1], timedelta(seconds=120), world_size=2, rank=rank)
    results = {}
    for name, scene in SCENES.items():
        plain = outcome(scene)
        with inplace_magic.watch() as trace:
            watched = outcome(scene)
        findings = [[f.kind, f.write.source, f.message] for f in trace.findings]
        results[name] = {
            "plain": plain,
            "watched": watched,
            "gaps": trace.gaps,
            "findings": findings,
        }
    if rank == 1:  # DDP overwrites this one's buffers with the other's
        print(json.dumps(results))
    dist.destroy_process_group()
