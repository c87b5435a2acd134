# warning: alias-write
import torch
from torch import nn

def padding_mask(lengths, width):
    mask = torch.zeros(width).unsqueeze(0).expand(len(lengths), -1)
    for row, length in enumerate(lengths.tolist()):
        mask[row, length:] = -1e9  # @write
    return mask

class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.score, self.head = nn.Embedding(20, 8), nn.Linear(8, 1, bias=False), nn.Linear(8, 2)

    def forward(self, ids, lengths):
        words = self.embed(ids)
        weights = (self.score(words).squeeze(2) + padding_mask(lengths, ids.shape[1])).softmax(1)
        return self.head((weights[..., None] * words).sum(1))

net = Pooler()
opt = torch.optim.Adam(net.parameters(), 1e-2)
reviews, lengths, stars = torch.randint(20, (16, 9)), torch.randint(2, 10, (16,)), torch.randint(2, (16,))
# %%
for ids, n, y in zip(reviews.split(4), lengths.split(4), stars.split(4)):
    loss = nn.functional.cross_entropy(net(ids, n), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
result = torch.cat([p.detach().flatten() for p in net.parameters()])
