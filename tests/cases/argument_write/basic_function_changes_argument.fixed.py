# clean
# Compare a tensor with a shifted version of itself.
import torch


def shifted(values):
    values = values + 1
    return values


torch.manual_seed(0)
original = torch.rand(4, 2)
moved = shifted(original)
result = moved - original
