# note: alias-write
import torch

class DS(torch.utils.data.IterableDataset):
    def __init__(self):
        self.x = torch.rand(4, 3)
    def __iter__(self):
        for x in self.x:
            x *= 2  # @write
            yield x
ds = DS()
for e in range(3):
    for b in torch.utils.data.DataLoader(ds, batch_size=2): print(b.sum())
