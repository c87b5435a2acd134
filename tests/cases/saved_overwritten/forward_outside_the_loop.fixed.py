# clean
# Minimise a bowl by hand.
import torch

torch.manual_seed(0)
weights = torch.tensor([1.0, 2.0], requires_grad=True)
for _ in range(3):
    loss = (weights * weights).sum()
    loss.backward(retain_graph=True)
    with torch.no_grad():
        weights -= 0.1 * weights.grad
    weights.grad.zero_()
result = weights.detach()
