# error: saved-overwritten
# fix: verified
# Learn per-example weights by differentiating through one look-ahead training step.
import torch

torch.manual_seed(0)
x, y = torch.randn(10, 3), torch.randn(10, 1)
x_val, y_val = torch.randn(6, 3), torch.randn(6, 1)
w1 = torch.randn(3, 5, requires_grad=True)
w2 = torch.randn(5, 1, requires_grad=True)
importance = torch.full((10, 1), 0.1, requires_grad=True)


def errors(inputs, targets, a, b):
    return (torch.tanh(inputs @ a) @ b - targets).square()


train_loss = (importance * errors(x, y, w1, w2)).sum()
g1, g2 = torch.autograd.grad(train_loss, [w1, w2], create_graph=True)  # @saved
val_loss = errors(x_val, y_val, w1 - 0.1 * g1, w2 - 0.1 * g2).mean()
with torch.no_grad():
    w1 -= 0.1 * g1
    w2 -= 0.1 * g2  # @write
(importance_grad,) = torch.autograd.grad(val_loss, importance)  # @raised
