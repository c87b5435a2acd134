# clean
# Store a policy's actions in a replay buffer and fit a critic on samples from it.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
steps = 32
actor = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
critic = nn.Linear(5, 1)
optimizer = torch.optim.Adam(critic.parameters(), lr=0.01)
states, actions, rewards = torch.randn(steps, 3), torch.zeros(steps, 2), torch.randn(steps, 1)

for step in range(steps):
    actions[step] = actor(states[step]).detach()
    picks = torch.randint(step + 1, (4,))
    values = critic(torch.cat([states[picks], actions[picks]], dim=1))
    optimizer.zero_grad()
    F.mse_loss(values, rewards[picks]).backward()
    optimizer.step()
result = critic.weight.detach()
