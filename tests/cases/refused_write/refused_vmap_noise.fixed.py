# clean
# Jitter each sample with its own noise before scoring it.
import torch
from torch.func import vmap

torch.manual_seed(0)
weights = torch.randn(4)

def noisy_score(sample):
    noise = torch.empty_like(sample).normal_(std=0.1)
    return (sample + noise) @ weights

result = vmap(noisy_score, randomness="different")(torch.randn(6, 4))
