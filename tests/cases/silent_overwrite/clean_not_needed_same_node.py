# clean
# Take a layer's weight gradient after decaying the weights, which that gradient does not depend on.
import torch
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Linear(4, 6), nn.Linear(6, 1)
x = torch.randn(8, 4)

loss = head(torch.tanh(encoder(x))).pow(2).mean()
head.weight.data.mul_(0.9)
(result,) = torch.autograd.grad(loss, head.weight)
