# clean
# Process a sequence in checkpointed chunks, each attending to a cache of the previous chunk.
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
to_query = nn.Linear(4, 4)
cache = torch.randn(3, 4)

def attend(chunk, cache):
    query = to_query(chunk)
    scores = query @ cache.t()
    return scores.logsumexp(dim=1)

loss = 0.0
for chunk in torch.randn(3, 3, 4):
    loss = loss + checkpoint(attend, chunk, cache.clone(), use_reentrant=False).sum()
    cache.copy_(chunk)
loss.backward()
result = to_query.weight.grad
