# clean
import torch
from torch import nn

class EMA:
    def __init__(self, m): self.m = m; self.shadow = {n: p.data.clone() for n, p in m.named_parameters()}; self.backup = {}
    def update(self):
        for n, p in self.m.named_parameters(): self.shadow[n].mul_(.9).add_(p.data, alpha=.1)
    def apply(self):
        for n, p in self.m.named_parameters():
            self.backup[n] = p.data
            p.data = self.shadow[n]
    def restore(self):
        for n, p in self.m.named_parameters(): p.data = self.backup[n]
m = nn.Linear(3, 1); e = EMA(m); o = torch.optim.SGD(m.parameters(), .1)
for _ in range(3):
    o.zero_grad(); m(torch.randn(4, 3)).sum().backward(); o.step(); e.update(); e.apply(); m(torch.ones(3)); e.restore()
