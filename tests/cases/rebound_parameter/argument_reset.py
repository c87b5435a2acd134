# note: rebound-parameter
# cured: h.sum() == 0
import torch

def reset(h):
    h = torch.zeros_like(h)  # @write
h = torch.ones(3); reset(h); print(h)
