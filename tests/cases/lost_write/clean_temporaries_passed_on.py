# clean
# Sample a latent code with dropout and compute its divergence from the prior.
import torch
from torch import nn

torch.manual_seed(0)
encoder = nn.Linear(5, 6)
mean, log_var = encoder(torch.randn(8, 5)).chunk(2, dim=1)

code = mean + torch.empty(8, 3).normal_() * log_var.mul(0.5).exp_()
code = code * torch.empty_like(code).bernoulli_(0.8).div_(0.8)
divergence = mean.square().add_(log_var.exp()).sub_(log_var).sub_(1).sum() / 2
widest = log_var.detach().clone().mul_(0.5).exp_().max().item()
(code.square().mean() + divergence).backward()
result = encoder.weight.grad
