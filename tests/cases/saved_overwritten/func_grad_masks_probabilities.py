# error: saved-overwritten
# Get the gradient of a policy's expected reward when some actions are not allowed.
import torch
from torch.func import grad

torch.manual_seed(0)

def expected_reward(weights, states, rewards, forbidden):
    probabilities = (states @ weights).softmax(dim=-1)  # @saved
    probabilities.masked_fill_(forbidden, 0.0)  # @write
    return ((probabilities * rewards).sum(dim=-1) / probabilities.sum(dim=-1)).mean()

weights, states, rewards = torch.randn(4, 3), torch.randn(6, 4), torch.randn(6, 3)
forbidden = torch.tensor([False, True, False])
result = grad(expected_reward)(weights, states, rewards, forbidden)  # @raised
