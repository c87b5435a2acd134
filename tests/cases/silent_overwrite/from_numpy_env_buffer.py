# error: silent-overwrite
# fix: verified
# Roll out a policy in a tiny simulator and take a policy gradient.
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
class Cart:
    def __init__(self):
        self.state = np.array([1.0, -0.5, 0.25], dtype=np.float32)

    def step(self, action):
        self.state += 0.4 if action else -0.7  # @write
        return self.state, -float(abs(self.state[0]))

env, policy = Cart(), nn.Linear(3, 2)
obs, loss = env.state, 0.0
for _ in range(5):
    logits = policy(torch.from_numpy(obs))  # @saved
    dist = torch.distributions.Categorical(logits=logits)
    action = dist.sample()
    obs, reward = env.step(action.item())
    loss = loss - reward * dist.log_prob(action)
loss.backward()
result = policy.weight.grad
