# note: alias-write
import torch

x = torch.ones(3)
same, part, before = x, x[:2], x.detach()
same[0] += 1  # @write
part[1] += 1
print(before)
