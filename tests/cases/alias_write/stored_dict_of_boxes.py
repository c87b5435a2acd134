# note: alias-write
# cured: d.items[0]['boxes'].max() == 1
import torch

class D(torch.utils.data.Dataset):
    def __init__(self): self.items = [{"boxes": torch.ones(2, 4)} for _ in range(4)]
    def __len__(self): return 4
    def __getitem__(self, i):
        target = self.items[i]
        target["boxes"][:, 2:] += target["boxes"][:, :2]  # @write
        return target
d = D()
for _ in range(2):
    for b in torch.utils.data.DataLoader(d, 2): pass
