# clean
import torch

class DS(torch.utils.data.Dataset):
    def __init__(self):
        self.visits = torch.zeros(2)
    def __len__(self): return 2
    def __getitem__(self, i):
        self.visits[i] += 1
        return self.visits[i].clone()
ds = DS()
for e in range(3):
    for v in torch.utils.data.DataLoader(ds): print(v)
