# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
def bump(batch):
    batch["h"] += 1  # @write
batch = {"h": x.exp()}  # @saved
bump(batch)
batch["h"].square().sum().backward()  # @raised
