# note: alias-write
import torch
from torch import nn

class Stop:
    def keep(self, m): self.best = m.state_dict()
net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)); opt = torch.optim.SGD(net.parameters(), .1); s = Stop(); s.keep(net)
# %%
for _ in range(2):
    opt.zero_grad(); net(torch.rand(4, 2)).square().sum().backward(); opt.step()  # @write
net.load_state_dict(s.best)
