# note: alias-write
# cured: not shadow['bias'].equal(net.bias)
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
shadow = {n: p.detach() for n, p in net.named_parameters()}
for _ in range(3):
    opt.zero_grad(); net(torch.ones(2)).square().backward(); opt.step()  # @write
    for n, p in net.named_parameters():
        shadow[n].mul_(.9).add_(p.data, alpha=.1)
