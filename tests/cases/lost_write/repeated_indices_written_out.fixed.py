# clean
import torch
counts, labels = torch.zeros(3), torch.tensor([0, 2, 2, 1, 2])
counts.index_put_((labels,), torch.ones(5), accumulate=True)
result = counts
