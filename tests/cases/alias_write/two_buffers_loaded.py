# warning: alias-write
# cured: n.mean.tolist() == [1, 1, 1]
import torch
from torch import nn

class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        zeros = torch.zeros(3)
        self.register_buffer("mean", zeros)
        self.register_buffer("std", zeros)
n = Norm()
n.load_state_dict({"mean": torch.ones(3), "std": torch.full((3,), 2.)})  # @write
