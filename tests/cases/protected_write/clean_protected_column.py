# clean
import torch
import inplace_magic

table = torch.rand(4, 3)
with inplace_magic.protect(table[:, 0]):
    table[:, 1:] -= table[:, :1]
