# clean
import torch
from torch import nn

s, t = nn.Linear(2, 1), nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
live = s.state_dict()
for _ in range(3):
    opt.zero_grad(); s(torch.ones(2)).square().backward(); opt.step()
    t.load_state_dict(live)
