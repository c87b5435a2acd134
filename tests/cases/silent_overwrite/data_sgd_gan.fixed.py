# clean
# Take one GAN step with a hand-written optimizer, scoring the fakes only once.
import torch
from torch import nn

torch.manual_seed(0)
gen = nn.Linear(2, 3)
critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))

def sgd(params, grads, lr=0.5):
    for p, g in zip(params, grads):
        p.data.add_(g, alpha=-lr)

real = torch.randn(16, 3) + 2
fake = gen(torch.randn(16, 2))
fake_score = critic(fake)
critic_loss = fake_score.mean() - critic(real).mean()
loss = -fake_score.mean()

params = list(critic.parameters())
grads = torch.autograd.grad(critic_loss, params, retain_graph=True)
loss.backward()
sgd(params, grads)
result = gen.weight.grad
