# clean
# Fit a head that predicts a bounded mean and a positive spread.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
# %%
class GaussianHead(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.to_mean, self.to_spread = nn.Linear(width, 1), nn.Linear(width, 1)

    def mean(self, features):
        mean = self.to_mean(features).tanh()
        mean = mean * 3.0
        return mean

    def spread(self, features):
        spread = self.to_spread(features).exp()
        spread = spread + 0.01
        return spread
# %%
head = GaussianHead(5)
features, targets = torch.randn(10, 5), torch.randn(10, 1)
# %%
loss = F.gaussian_nll_loss(head.mean(features), targets, head.spread(features).square())
loss.backward()
result = torch.cat([head.to_mean.weight.grad, head.to_spread.weight.grad])
