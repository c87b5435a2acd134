# warning: lost-write
# Start the embeddings of the padding and mask tokens at zero.
import torch
from torch import nn

torch.manual_seed(0)
PAD, MASK = 0, 3
embedding = nn.Embedding(10, 4)
with torch.no_grad():
    embedding.weight[[PAD, MASK]].zero_()  # @write

tokens = torch.tensor([[5, MASK, 7, PAD], [2, 9, PAD, PAD]])
result = embedding(tokens).sum(dim=1).detach()
