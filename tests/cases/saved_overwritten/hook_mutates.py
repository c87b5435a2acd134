# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
def steer(module, args, output):
    output += 0.5  # @write
net[1].register_forward_hook(steer)
net(torch.rand(2, 3)).square().sum().backward()  # @saved @raised
