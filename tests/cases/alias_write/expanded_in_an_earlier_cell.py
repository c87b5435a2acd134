# warning: alias-write
import torch

m = torch.zeros(4).expand(3, 4)
# %%
m[1] += 1  # @write
r = m.sum()
