# clean
# Attribute an output to the inputs by replaying stored activations; no weight is trained.
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
inputs, stored = torch.randn(2, 4, requires_grad=True), {}

def keep(module, args):
    stored[module] = args[0].data

def replay(module, args):
    args[0].data = stored[module]

handles = [layer.register_forward_pre_hook(keep) for layer in model[::2]]
model(inputs)
for handle in handles:
    handle.remove()
for layer in model[::2]:
    layer.register_forward_pre_hook(replay)
(result,) = torch.autograd.grad(model(inputs)[:, 0].sum(), inputs)
