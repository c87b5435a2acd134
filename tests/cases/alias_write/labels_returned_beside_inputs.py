# note: alias-write
# cured: l.min() > 1
import torch

def mask(ids):
    labels = ids
    m = torch.rand(ids.shape) < .5
    ids[m] = 1  # @write
    return ids, labels
i, l = mask(torch.randint(2, 9, (8,)))
