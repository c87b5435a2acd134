# note: alias-write
# cured: not states[0]['bias'].equal(states[1]['bias'])
import copy
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
states = []
for c in range(3):
    opt.zero_grad(); net(torch.ones(2)).square().backward(); opt.step()  # @write
    states.append(net.state_dict())
avg = copy.deepcopy(states[0])
for k in avg:
    for s in states[1:]:
        avg[k] += s[k]
