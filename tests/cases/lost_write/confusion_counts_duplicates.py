# warning: lost-write
# Count a confusion matrix without a loop.
import torch

truth = torch.tensor([0, 0, 0, 1, 1, 2])
guess = torch.tensor([0, 0, 1, 1, 1, 2])
table = torch.zeros(3, 3)
table[truth, guess] += 1  # @write
result = table.sum()
