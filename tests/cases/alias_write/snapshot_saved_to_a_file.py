# note: alias-write
# cured: not best['bias'].equal(net.bias)
import io
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
best = net.state_dict()
for _ in range(2):
    opt.zero_grad(); net(torch.ones(2)).square().backward(); opt.step()  # @write
torch.save(best, io.BytesIO())
