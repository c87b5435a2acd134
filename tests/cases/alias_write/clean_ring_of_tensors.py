# clean
import torch

hist = [torch.zeros(2) for _ in range(3)]
for _ in range(6):
    hist[0] += 1
    hist = hist[1:] + hist[:1]
ring = [torch.zeros(2) for _ in range(3)]
for _ in range(6):
    ring[0] += 1
    ring[-1] *= 2
    ring.append(ring.pop(0))
print(hist, ring)
