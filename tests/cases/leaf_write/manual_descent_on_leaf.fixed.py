# clean
# Solve a small least-squares problem with hand-written gradient descent.
import torch

torch.manual_seed(0)
design = torch.randn(20, 3)
design -= design.mean(dim=0)
target = design @ torch.tensor([1.0, -2.0, 0.5])
coef = torch.zeros(3, requires_grad=True)

for _ in range(10):
    loss = (design @ coef - target).square().mean()
    loss.backward()
    coef.grad.clamp_(-5, 5)
    with torch.no_grad():
        coef -= 0.1 * coef.grad
    coef.grad.zero_()
