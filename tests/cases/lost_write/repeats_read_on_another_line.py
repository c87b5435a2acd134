# warning: lost-write
import torch
counts, labels = torch.zeros(3), torch.tensor([0, 2, 2])
old = counts[labels]
counts[labels] = old.add(1)  # @write
