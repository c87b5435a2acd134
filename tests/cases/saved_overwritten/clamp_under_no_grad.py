# error: saved-overwritten
# Limit a probability with a straight-through gradient.
import torch

torch.manual_seed(0)
weights = torch.tensor([1.0, 2.0], requires_grad=True)
chance = weights.sigmoid()  # @saved
with torch.no_grad():
    chance.clamp_(0.1, 0.8)  # @write
(chance * weights).sum().backward()  # @raised
result = weights.grad
