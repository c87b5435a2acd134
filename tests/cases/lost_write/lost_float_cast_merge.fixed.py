# clean
# Merge a low-rank adapter into a half-size layer, doing the sum in full precision.
import torch
from torch import nn

torch.manual_seed(0)

def merge_adapter(layer, down, up, scale=0.5):
    with torch.no_grad():
        layer.weight.copy_(layer.weight.float().addmm_(up, down, alpha=scale))

projection = nn.Linear(8, 6).to(torch.bfloat16)
down, up = torch.randn(2, 8), torch.randn(6, 2)
merge_adapter(projection, down, up)
tokens = torch.randn(3, 8, dtype=torch.bfloat16)
result = projection(tokens).detach().float()
