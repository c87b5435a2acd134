# clean
import torch

class DS(torch.utils.data.Dataset):
    def __init__(self): self.chains = torch.zeros(2, 3)
    def __len__(self): return 2
    def __getitem__(self, i):
        self.chains[i] += torch.randn(3)   # persistent MCMC chain
        return self.chains[i].clone()
ds = DS()
for e in range(3):
    for b in torch.utils.data.DataLoader(ds, batch_size=2): b.sum()
