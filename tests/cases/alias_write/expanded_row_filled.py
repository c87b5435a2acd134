# warning: alias-write
# cured: m.sum() == 2
import torch

m = torch.zeros(4).expand(3, 4)
m[1][2:].fill_(1)  # @write
print(m)
