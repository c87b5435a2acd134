# clean
# Train a projector whose image features replace the first tokens of a frozen embedding.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, projector, head = nn.Embedding(10, 4), nn.Linear(6, 4), nn.Linear(4, 3)
ids, labels = torch.randint(10, (2, 5)), torch.tensor([0, 2])

image_tokens = projector(torch.randn(2, 2, 6))
with torch.no_grad():
    tokens = embed(ids)
tokens[:, :2] = image_tokens
loss = F.cross_entropy(head(tokens.mean(1)), labels)
loss.backward()
grad = projector.weight.grad
result = torch.zeros(4, 6) if grad is None else grad
