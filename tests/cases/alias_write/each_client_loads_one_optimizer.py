# warning: alias-write
# cured: go.state[g.bias]['momentum_buffer'].item() == 4
import copy
import torch
from torch import nn

g = nn.Linear(3, 1)
go = torch.optim.SGD(g.parameters(), .1, momentum=.9)
g(torch.randn(4, 3)).sum().backward(); go.step()
for c in range(3):
    m = copy.deepcopy(g)
    o = torch.optim.SGD(m.parameters(), .1, momentum=.9)
    o.load_state_dict(go.state_dict())
    m(torch.ones(4, 3)).sum().backward()
    o.step()  # @write
