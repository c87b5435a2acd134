# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x - 0.5
kept = [y]
torch.relu_(y)  # @saved @note:alias-write
y += 1  # @write
kept[0].square().sum().backward()  # @raised
