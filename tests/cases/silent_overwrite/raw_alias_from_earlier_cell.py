# error: silent-overwrite
# Decay the weights through a raw handle, and put one backward off by a step.
import torch

torch.manual_seed(0)
weights = torch.ones(4, requires_grad=True)
raw = weights.data
# %%
for step in range(602):
    weights.grad = None
    if step != 601:
        loss = weights.square().sum()  # @saved
    if step != 600:
        loss.backward()
    raw.fill_(0.5 if step == 600 else 1.0)  # @write
result = weights.grad
