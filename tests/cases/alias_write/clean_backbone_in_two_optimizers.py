# clean
import torch
from torch import nn

bb, h1, h2 = nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 1)
o1 = torch.optim.Adam([*bb.parameters(), *h1.parameters()]); o2 = torch.optim.Adam([*bb.parameters(), *h2.parameters()])
for _ in range(3):
    for h, o in ((h1, o1), (h2, o2)):
        o.zero_grad(); h(bb(torch.ones(2))).backward(); o.step()
