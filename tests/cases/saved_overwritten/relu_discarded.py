# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

act = nn.ReLU(inplace=True)
x = torch.randn(6, requires_grad=True)
y = x.tanh()  # @saved
act(y)  # @write
y.sum().backward()  # @raised
