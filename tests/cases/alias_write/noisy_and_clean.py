# note: alias-write
# cured: not noisy.equal(clean)
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Linear(3, 3)
clean = torch.rand(4, 3)
noisy = clean
noisy += torch.randn(4, 3)  # @write
F.mse_loss(net(noisy), clean).backward()
