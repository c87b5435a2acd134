# error: saved-overwritten
# fix: verified
# Train linear attention chunk by chunk with a cache of past keys and values.
import torch
from torch import nn

torch.manual_seed(0)


class Cache:
    def __init__(self, layers, dim):
        self.slots = [torch.zeros(dim, dim) for _ in range(layers)]

    def store(self, layer, value):
        self.slots[layer].copy_(value)  # @write


def attend(layer, x, cache):
    q, k, v = projections[layer](x).chunk(3, dim=-1)
    past = cache.slots[layer]
    from_past = q @ past  # @saved
    from_chunk = (q @ k.T).tril_() @ v
    cache.store(layer, past + k.T @ v)
    return x + 0.1 * (from_past + from_chunk)


projections = nn.ModuleList(nn.Linear(4, 12) for _ in range(2))
cache = Cache(layers=2, dim=4)
loss = 0.0
for x in torch.randn(9, 4).split(3):
    for layer in range(2):
        x = attend(layer, x, cache)
    loss = loss + x.square().mean()
loss.backward()  # @raised
