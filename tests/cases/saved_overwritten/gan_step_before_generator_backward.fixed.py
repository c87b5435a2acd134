# clean
# Train a tiny GAN, scoring the fake batch once for both losses.
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
gen = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2))
disc = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
gen_opt = torch.optim.Adam(gen.parameters(), lr=1e-3)
disc_opt = torch.optim.Adam(disc.parameters(), lr=1e-3)

for step in range(3):
    real = torch.randn(32, 2).mul_(0.3).add_(2.0)
    real_score = disc(real)
    fake_score = disc(gen(torch.randn(32, 3)))
    disc_loss = F.softplus(-real_score).mean() + F.softplus(fake_score).mean()
    gen_loss = F.softplus(-fake_score).mean()

    disc_opt.zero_grad()
    disc_loss.backward(inputs=list(disc.parameters()), retain_graph=True)
    gen_opt.zero_grad()
    gen_loss.backward(inputs=list(gen.parameters()))
    disc_opt.step()
    gen_opt.step()
