# clean
import torch
from torch import nn

s = nn.Linear(2, 1); opt = torch.optim.SGD(s.parameters(), .1)
live = s.state_dict(); avg = {k: v.clone() for k, v in live.items()}
for _ in range(3):
    opt.zero_grad(); s(torch.ones(2)).square().backward(); opt.step()
    avg = {k: .9 * avg[k] + .1 * live[k] for k in avg}
