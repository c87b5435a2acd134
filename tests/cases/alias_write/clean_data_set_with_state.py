# clean
import torch

class D(torch.utils.data.Dataset):
    def __init__(self):
        self.x = torch.rand(4, 3) * 9; self.hits = torch.zeros(4); self.done = set(); self.y = torch.rand(4, 3); self.buf = torch.zeros(8)
    def __len__(self): return 4
    def __getitem__(self, i):
        self.hits[i] += 1
        x = self.x[i]
        x.clamp_(0, 5)
        y = self.y[i]
        if i not in self.done:
            y /= 2; self.done.add(i)
        b = self.buf[:3]; b.zero_(); b += torch.rand(3)
        z = x.clone(); z += torch.rand(3)
        return x, y, z, b.clone()
d = D()
for _ in range(3):
    for b in torch.utils.data.DataLoader(d, 2): pass
