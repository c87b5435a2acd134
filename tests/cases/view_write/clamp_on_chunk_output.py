# error: view-write
# fix: verified
# Sample a latent code from an encoder whose log-variance is kept in range.
import torch
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(7, 12), nn.ELU(inplace=True), nn.Linear(12, 6))


def sample_code(x):
    centre, log_var = encoder(x).chunk(2, dim=1)
    log_var.clamp_(min=-6.0, max=3.0)  # @write @raised
    noise = torch.empty_like(centre).normal_()
    return centre + noise * (0.5 * log_var).exp()


code = sample_code(torch.randn(5, 7))
code.square().mean().backward()
