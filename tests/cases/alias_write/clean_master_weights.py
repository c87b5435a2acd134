# clean
import torch
from torch import nn

m = nn.Linear(3, 1)
master = [p.detach().float().requires_grad_() for p in m.parameters()]
o = torch.optim.SGD(master, .1)
for _ in range(2):
    m.zero_grad()
    m(torch.randn(2, 3)).sum().backward()
    for a, p in zip(master, m.parameters()):
        a.grad = p.grad.float()
    o.step()
    for a, p in zip(master, m.parameters()):
        p.data.copy_(a.data)
