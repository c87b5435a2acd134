# clean
import torch
from torch import nn

s, t = nn.Linear(2, 1), nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
live, avg = s.state_dict(), t.state_dict()
for _ in range(3):
    opt.zero_grad(); s(torch.ones(2)).square().backward(); opt.step()
    for k in avg:
        avg[k].copy_(.9 * avg[k] + .1 * live[k])
print(t.weight, live["weight"].norm())
