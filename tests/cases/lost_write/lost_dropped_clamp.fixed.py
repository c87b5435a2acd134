# clean
# Fit blending weights by projected gradient descent, keeping them between 0 and 1.
import torch
import torch.nn.functional as F

torch.manual_seed(0)
sources = torch.randn(20, 4)
mixture = sources @ torch.tensor([1.8, -0.7, 0.4, 0.6])
blend = torch.full((4,), 0.5, requires_grad=True)
optimizer = torch.optim.SGD([blend], lr=0.2)

for _ in range(10):
    optimizer.zero_grad()
    F.mse_loss(sources @ blend, mixture).backward()
    optimizer.step()
    with torch.no_grad():
        blend.clamp_(0, 1)
result = blend.detach()
