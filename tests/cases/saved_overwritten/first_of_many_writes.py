# error: saved-overwritten
# Augment a spare batch in several passes, and now and then the live one.
import torch

torch.manual_seed(0)
weights, spare = torch.ones(4, requires_grad=True), torch.ones(4)
for step in range(601):
    batch = torch.randn(4)
    scores = weights * batch  # @saved
    target = batch if step == 600 else spare
    target += 1  # @write
    for _ in range(8):
        target *= 0.99
    scores.sum().backward()  # @raised
result = weights.grad
