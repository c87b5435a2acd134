# clean
# Predict some pixel values and display them limited to the visible range.
import torch
from torch import nn

torch.manual_seed(0)
decoder = nn.Linear(3, 4)
result = decoder(torch.randn(2, 3)).detach()
result.clamp(0, 1)
