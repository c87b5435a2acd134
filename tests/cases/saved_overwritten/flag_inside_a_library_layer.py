# error: saved-overwritten
# Save memory in a stock transformer layer.
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(8, 2, 16)
layer.dropout.inplace = True
tokens = torch.randn(3, 2, 8)
# %%
output = layer(tokens)  # @saved @write
output.square().mul(tokens).sum().backward()  # @raised
result = layer.linear1.weight.grad
