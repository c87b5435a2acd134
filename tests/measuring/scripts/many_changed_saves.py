# Ten times the steps take about ten times the work. It prints the Python calls of each backward.
import cProfile
import pstats

import torch

import inplace_magic

for n in (30, 300):
    profile = cProfile.Profile()
    with inplace_magic.watch():
        w = torch.ones(4, requires_grad=True)
        h = (w - 5).relu()
        for _ in range(n):
            h = h.tanh()
            h.data.add_(0.01)
        profile.runcall(h.sum().backward)
    print(pstats.Stats(profile).total_calls)
