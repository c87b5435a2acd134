# note: alias-write
# cured: d.x.max() == 1
import numpy as np
import torch

class D(torch.utils.data.Dataset):
    def __init__(self): self.x = np.ones((4, 3), "f")
    def __len__(self): return 4
    def __getitem__(self, i):
        x = torch.from_numpy(self.x[i])
        x *= 2  # @write
        return x
d = D()
for _ in range(2):
    for b in torch.utils.data.DataLoader(d, 2): pass
