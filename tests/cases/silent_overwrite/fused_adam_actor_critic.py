# error: silent-overwrite
# fix: verified
# Update a critic with fused Adam and then backpropagate the actor's loss.
import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Linear(3, 2)
critic = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
critic_opt = torch.optim.Adam(critic.parameters(), lr=0.1, fused=True)
states = torch.randn(16, 3)
past_actions, returns = torch.randn(16, 2), torch.randn(16, 1)

actions = actor(states)
loss = -critic(actions).mean()  # @saved
critic_loss = (critic(past_actions) - returns).pow(2).mean()

critic_loss.backward()
critic_opt.step()  # @write
loss.backward(inputs=list(actor.parameters()))
result = actor.weight.grad
