# error: saved-overwritten
# cured: as meant
import torch

def roll(w):
    s = torch.ones(4, 2)
    for t in range(3):
        s[t + 1, 0] = s[t, 0] * s[t, 1] * w[0]  # @error:saved-overwritten
        s[t + 1, 1] = torch.sin(s[t, 0]) + w[1] ** s[t, 1]  # @saved @write
    return s
w = torch.rand(2, requires_grad=True)
roll(w).sum().backward()  # @raised
