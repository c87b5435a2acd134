# clean
# Swap in fixed pretrained word vectors and train only the layer above them.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), nn.Linear(12, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
word_vectors = torch.randn(10, 4)
model[0] = nn.Embedding.from_pretrained(word_vectors, freeze=True)

tokens, labels = torch.randint(10, (8, 3)), torch.randint(2, (8,))
losses = []
for _ in range(4):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(tokens), labels)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
result = torch.tensor(losses)
