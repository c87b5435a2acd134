# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
layer.dropout.inplace = True
enc = nn.TransformerEncoder(layer, 3)
x = torch.randn(2, 3, 8)
(enc(x) * x).sum().backward()  # @saved @write @raised
