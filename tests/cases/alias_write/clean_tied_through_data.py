# clean
import torch
from torch import nn

e, d = nn.Linear(2, 2), nn.Linear(2, 2); d.weight.data = e.weight.data
o = torch.optim.SGD([*e.parameters(), *d.parameters()], .1)
for _ in range(3):
    o.zero_grad(); d(e(torch.ones(2))).sum().backward(); o.step()
