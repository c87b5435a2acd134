# note: alias-write
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
before = list(net.parameters())
# %%
net(torch.ones(2)).square().backward(); opt.step()  # @write
for a, b in zip(before, net.parameters()): print(torch.equal(a, b))
