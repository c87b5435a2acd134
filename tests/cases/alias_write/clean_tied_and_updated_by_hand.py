# clean
import torch
from torch import nn

e, d = nn.Linear(2, 2), nn.Linear(2, 2); d.weight = nn.Parameter(e.weight.data)
ps = [*e.parameters(), *d.parameters()]
# %%
for _ in range(3):
    d(e(torch.ones(2))).sum().backward()
    for p in ps: p.data -= .1 * p.grad; p.grad = None
