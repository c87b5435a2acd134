# clean
# Count a confusion matrix without a loop.
import torch

truth = torch.tensor([0, 0, 0, 1, 1, 2])
guess = torch.tensor([0, 0, 1, 1, 1, 2])
table = torch.zeros(3, 3)
table.index_put_((truth, guess), torch.tensor(1.0), accumulate=True)
result = table.sum()
