# note: alias-write
import torch
from torch import nn

m = nn.Linear(3, 1); old = {}
m(torch.randn(4, 3)).sum().backward()
with torch.no_grad():
    for p in m.parameters():
        old[p] = p.data
        p.add_(p.grad * .05)  # @write
m(torch.randn(4, 3)).sum().backward()
for p in m.parameters(): p.data = old[p]
print(m(torch.ones(3)))
