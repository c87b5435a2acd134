# warning: lost-write
import torch
counts, labels = torch.zeros(3), torch.tensor([0, 2, 2, 1, 2])
counts[labels] = 1 + counts[labels]  # @write
result = counts
