# warning: stale-cache
# Take a step on a weight-normalised layer and measure how much the loss fell.
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm

torch.manual_seed(0)
layer = weight_norm(nn.Linear(4, 2, bias=False))
optimizer = torch.optim.SGD(layer.parameters(), lr=0.2)
inputs, targets = torch.randn(12, 4), torch.randn(12, 2)

with parametrize.cached():
    loss_before = F.mse_loss(layer(inputs), targets)
    loss_before.backward()
    optimizer.step()  # @write
    loss_after = F.mse_loss(layer(inputs), targets)
result = (loss_before - loss_after).detach()
