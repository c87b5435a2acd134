# clean
# Score a few query items against every item of a norm-limited embedding table.
import torch
from torch import nn

torch.manual_seed(0)
items = nn.Embedding(20, 6, max_norm=1.0)
project = nn.Linear(6, 6, bias=False)
query_ids = torch.tensor([3, 7, 11])
bought_next = torch.tensor([4, 0, 19])

queries = items(query_ids)
catalogue = project(items.weight)
scores = queries @ catalogue.T
loss = nn.functional.cross_entropy(scores, bought_next)
loss.backward()
