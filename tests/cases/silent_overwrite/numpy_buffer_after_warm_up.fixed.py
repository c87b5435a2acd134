# clean
# Warm up on random inputs, then learn from a simulator that reuses its array.
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net, observation = nn.Linear(2, 1), np.ones(2, dtype="float32")
for step in range(700):
    inputs = torch.randn(2) if step < 600 else torch.tensor(observation)
    loss = net(inputs).sum()
    observation += 1
    loss.backward()
result = net.weight.grad
