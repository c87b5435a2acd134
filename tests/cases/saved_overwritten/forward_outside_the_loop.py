# error: saved-overwritten
# Minimise a bowl by hand.
import torch

torch.manual_seed(0)
weights = torch.tensor([1.0, 2.0], requires_grad=True)
loss = (weights * weights).sum()  # @saved
for _ in range(3):
    loss.backward(retain_graph=True)  # @raised
    with torch.no_grad():
        weights -= 0.1 * weights.grad  # @write
    weights.grad.zero_()
result = weights.detach()
