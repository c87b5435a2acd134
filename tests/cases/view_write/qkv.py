# error: view-write
# try: `q = q * 0.5`
import torch
from torch import nn

lin = nn.Linear(3, 6)
def attn(x):
    qkv = lin(x)
    q, k, v = qkv.chunk(3, -1)
    q *= 0.5  # @write @raised
    return (q @ k.T).softmax(-1) @ v
attn(torch.randn(2, 3)).sum().backward()
