# clean
import torch

free = [torch.zeros(2), torch.zeros(2)]; total = 0
for i in range(6):
    buf = free.pop()
    buf.fill_(i); buf += 1
    total += buf.sum()
    free.append(buf)
