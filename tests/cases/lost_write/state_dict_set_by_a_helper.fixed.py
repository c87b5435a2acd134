# clean
import torch
def put(entries, name, value):
    entries[name].copy_(value)
model = torch.nn.Linear(2, 2)
put(model.state_dict(), "bias", torch.zeros(2))
result = model.bias.detach()
