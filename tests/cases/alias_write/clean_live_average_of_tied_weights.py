# clean
import torch
from torch import nn

def make():
    m = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2)); m[2].weight = m[0].weight; return m
s, t = make(), make().requires_grad_(False); opt = torch.optim.SGD(s.parameters(), .1)
a = [v for v in t.state_dict().values() if v.is_floating_point()]; l = [v for v in s.state_dict().values() if v.is_floating_point()]
for i in range(4):
    opt.zero_grad(); s(torch.rand(4, 2)).square().sum().backward(); opt.step()
    if i < 2: torch._foreach_lerp_(a, l, .1)
    else:
        for x, y in zip(a, l): x.lerp_(y, .1)
    t.eval()(torch.rand(4, 2))
