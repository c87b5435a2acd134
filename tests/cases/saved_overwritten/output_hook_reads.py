# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid())
feats = {}
net[1].register_forward_hook(lambda m, i, o: feats.update(o=o))
out = net(torch.rand(3))  # @saved
out *= 3  # @write
(out * feats["o"]).sum().backward()  # @raised
