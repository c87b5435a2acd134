# warning: alias-write
# cured: not caches[0].equal(caches[1])
import torch

caches = [torch.zeros(5, 4)] * 3
for t in range(3):
    for l in range(3):
        caches[l][t] = torch.randn(4)  # @write
        print(caches[l][:t+1].sum())
