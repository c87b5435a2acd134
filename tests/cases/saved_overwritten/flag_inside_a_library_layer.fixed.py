# clean
# Save memory in a stock transformer layer.
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(8, 2, 16)
layer.dropout.inplace = False
tokens = torch.randn(3, 2, 8)
# %%
output = layer(tokens)
output.square().mul(tokens).sum().backward()
result = layer.linear1.weight.grad
