# error: rebound-parameter
# Fit a logistic regression with hand-written gradient descent.
import torch
import torch.nn.functional as F

torch.manual_seed(0)
features = torch.randn(24, 3)
labels = (features[:, 0] > 0).float()
weights = torch.zeros(3, requires_grad=True)

for _ in range(5):
    loss = F.binary_cross_entropy_with_logits(features @ weights, labels)
    loss.backward()  # @raised
    with torch.no_grad():
        weights = weights - 0.5 * weights.grad  # @write
    weights.grad = None
result = weights.detach()
