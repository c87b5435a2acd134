# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

net, other = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
loss = net(torch.rand(2, 3)).sum()  # @saved
net.load_state_dict(other.state_dict())  # @write
print(net(torch.rand(2, 3)))
loss.backward()  # @raised
