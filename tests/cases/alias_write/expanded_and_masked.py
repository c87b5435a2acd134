# warning: alias-write
# cured: m.sum() == -4
import torch

m = torch.zeros(1, 4).expand(3, 4)
m.masked_fill_(torch.arange(4) >= torch.tensor([[1], [4], [3]]), -1.)  # @write
r = m + 1
