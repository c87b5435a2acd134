# error: silent-overwrite
# fix: verified
# Checkpoint a block that rescales its gate to the range 0 to 2.
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
first, second = nn.Linear(4, 8), nn.Linear(8, 1)

def block(x):
    pre = first(x)
    gate = torch.sigmoid(pre)  # @saved
    gate *= 2  # @write
    return second(gate)

out = checkpoint(block, torch.randn(6, 4), use_reentrant=False)
loss = out.pow(2).mean()
loss.backward()
result = first.weight.grad
