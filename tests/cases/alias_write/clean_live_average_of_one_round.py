# clean
import torch
from torch import nn

s, t = nn.Linear(2, 1), nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
live, avg = s.state_dict(), t.state_dict()
# %%
opt.zero_grad(); s(torch.ones(2)).square().backward(); opt.step()
for a, l in zip(avg.values(), live.values()):
    a.mul_(.9).add_(l * .1)
