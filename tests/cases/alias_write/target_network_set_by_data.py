# note: alias-write
# cured: not tgt.bias.equal(net.bias)
import torch
from torch import nn

net, tgt = nn.Linear(2, 1), nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
for t, p in zip(tgt.parameters(), net.parameters()):
    t.data = p.data
for _ in range(3):
    opt.zero_grad(); net(torch.ones(2)).square().backward(); opt.step()  # @write
    for t, p in zip(tgt.parameters(), net.parameters()):
        t.data.copy_(.9 * t.data + .1 * p.data)
