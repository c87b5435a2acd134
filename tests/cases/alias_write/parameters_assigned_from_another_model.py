# warning: alias-write
import torch
from torch import nn

a = nn.Linear(3, 1); b = nn.Linear(3, 1)
b.load_state_dict(a.state_dict(), assign=True)
oa = torch.optim.SGD(a.parameters(), .1); ob = torch.optim.SGD(b.parameters(), .1)
for _ in range(2):
    for m, o in [(a, oa), (b, ob)]:
        o.zero_grad(); m(torch.randn(4, 3)).pow(2).mean().backward(); o.step()  # @write
