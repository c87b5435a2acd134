# clean
import torch
batch = torch.zeros(4, 6)
left, right = batch[:, :3], batch[:, 3:]
for step in range(3):
    left.normal_()
    right.fill_(step)
    total = batch.sum()
