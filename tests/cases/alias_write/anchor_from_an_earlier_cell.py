# note: alias-write
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1)
old = {n: p.detach() for n, p in net.named_parameters()}
# %%
for _ in range(3):
    loss = net(torch.ones(2)).square() + sum((p - old[n]).square().sum() for n, p in net.named_parameters())
    opt.zero_grad(); loss.backward(); opt.step()  # @write
