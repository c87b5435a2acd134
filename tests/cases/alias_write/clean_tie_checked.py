# clean
import torch
from torch import nn

e, d = nn.Embedding(3, 2), nn.Linear(2, 3); d.weight = e.weight; o = torch.optim.SGD(e.parameters(), .1)
d(e(torch.tensor(1))).sum().backward(); o.step()
assert torch.equal(d.weight, e.weight)
