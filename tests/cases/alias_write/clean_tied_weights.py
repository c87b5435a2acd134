# clean
import torch
from torch import nn
model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
model[1].weight = model[0].weight
model.load_state_dict({name: t * 0.5 for name, t in model.state_dict().items()})
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    opt.zero_grad()
    nn.functional.cross_entropy(model(torch.arange(9)), torch.arange(9).roll(1)).backward()
    opt.step()
