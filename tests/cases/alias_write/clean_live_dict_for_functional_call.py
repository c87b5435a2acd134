# clean
import torch
from torch import nn

s = nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
ps = {k: v.detach() for k, v in s.named_parameters()}
for _ in range(3):
    g = torch.func.grad(lambda p: torch.func.functional_call(s, p, torch.ones(2)).sum())(ps)
    for k, p in s.named_parameters(): p.grad = g[k]
    opt.step()
