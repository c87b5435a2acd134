# clean
import torch
from torch import nn

class Pruner:
    def __init__(self, m):
        self.ws, self.masks = [m.weight.data], [torch.eye(3)]
    def step(self):
        for w, k in zip(self.ws, self.masks):
            w.mul_(k)
m = nn.Linear(3, 3)
p = Pruner(m)
o = torch.optim.SGD(m.parameters(), .1)
for _ in range(3):
    o.zero_grad(); m(torch.randn(4, 3)).sum().backward(); o.step()
    p.step()
