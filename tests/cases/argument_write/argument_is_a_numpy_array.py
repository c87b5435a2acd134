# note: argument-write
# Scale an observation for the policy, then store it for replay.
import numpy as np
import torch

torch.manual_seed(0)
def scaled(observation):
    observation /= 4  # @write
    return observation

state = np.ones(2, dtype="float32")
action = scaled(torch.as_tensor(state)).sum()
result = torch.tensor(state.copy())
