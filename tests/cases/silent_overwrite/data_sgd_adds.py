# error: silent-overwrite
# cured: as meant
import torch
from torch import nn

G, D = nn.Linear(2, 3), nn.Linear(3, 1)
s = D(G(torch.randn(4, 2)))  # @saved
s.square().mean().backward(retain_graph=True)
for p in D.parameters():
    p.data -= p.grad  # @write
(-s.mean()).backward()
