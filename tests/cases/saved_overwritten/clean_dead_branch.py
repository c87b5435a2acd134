# clean
# Train on logits while turning the probabilities into percentages for display.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 3)
x, labels = torch.randn(8, 4), torch.randint(3, (8,))

logits = model(x)
percent = logits.softmax(dim=1)
percent.mul_(100)  # @note:saved-overwritten
percent.data.round_()

F.cross_entropy(logits, labels).backward()
result = model.weight.grad
