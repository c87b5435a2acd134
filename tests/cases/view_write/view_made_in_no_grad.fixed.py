# clean
# Add trainable label embeddings to the rows produced by a frozen encoder.
import torch
from torch import nn

torch.manual_seed(0)
frozen = nn.Linear(3, 4)
label_table = nn.Embedding(2, 8)
head = nn.Linear(8, 2)


@torch.no_grad()
def encode_rows(cells):
    return frozen(cells).tanh_().flatten(1)


labels = torch.tensor([0, 1, 1, 0])
rows = encode_rows(torch.randn(6, 2, 3)).clone()
rows[:4] = rows[:4] + label_table(labels)
head(rows).square().mean().backward()
