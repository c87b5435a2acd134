# warning: alias-write
# cured: r[:, 0].tolist() == [1, 2]
import torch

totals = [torch.zeros(3)] * 2
for i in range(2):
    totals[i] += i + 1  # @write
r = torch.stack(totals)
