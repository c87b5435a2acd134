# error: argument-write
# cured: ids.tolist() == [1, 2, 0]
import torch
from torch import nn

def labels_of(ids):
    ids[ids == 0] = -100  # @write
    return ids
ids = torch.tensor([1, 2, 0])
labels = labels_of(ids)
nn.Embedding(5, 2)(ids)
