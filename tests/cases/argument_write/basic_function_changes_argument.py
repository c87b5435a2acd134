# note: argument-write
# fix: verified
# Compare a tensor with a shifted version of itself.
import torch


def shifted(values):
    values += 1  # @write
    return values


torch.manual_seed(0)
original = torch.rand(4, 2)
moved = shifted(original)
result = moved - original
