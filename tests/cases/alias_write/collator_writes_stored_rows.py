# note: alias-write
import torch

def collate(rows):
    for r in rows:
        r *= 2  # @write
    return torch.stack(rows)
data = [torch.ones(2) for _ in range(4)]
for _ in range(2):
    for b in torch.utils.data.DataLoader(data, 2, collate_fn=collate): pass
