# clean
# Fit a line with hand-written gradient descent.
import torch

torch.manual_seed(0)
x, y = torch.randn(20, 3), torch.randn(20)
w = torch.randn(3, requires_grad=True)

for _ in range(5):
    loss = (x @ w - y).pow(2).mean()
    loss.backward()
    with torch.no_grad():
        last_grad = w.grad.clone()
        w -= 0.1 * w.grad
        w.grad.zero_()
result = last_grad
