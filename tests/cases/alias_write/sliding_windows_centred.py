# warning: alias-write
# cured: w.sum() == 0
import torch

x = torch.arange(6.)
w = x.unfold(0, 3, 1)
for i in range(4):
    w[i] -= w[i].mean()  # @write
r = w.sum()
