# clean
import torch
from torch import nn

s, t = nn.Linear(2, 1), nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
for _ in range(3):
    live = s.state_dict()
    opt.zero_grad(); s(torch.ones(2)).square().backward(); opt.step()
    for k, v in t.state_dict().items():
        v.lerp_(live[k], .1)
