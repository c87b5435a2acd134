# note: alias-write
# cured: ds.x.max() > 0.01
import numpy as np
import torch

class DS(torch.utils.data.Dataset):
    def __init__(self):
        self.x = np.ones((2, 3))
    def __len__(self): return 2
    def __getitem__(self, i):
        x = self.x[i]
        x /= 255  # @write
        return torch.from_numpy(x)
ds = DS()
for e in range(3):
    for b in torch.utils.data.DataLoader(ds, batch_size=2): print(b.sum())
