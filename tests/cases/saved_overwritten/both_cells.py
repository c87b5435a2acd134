# error: saved-overwritten
# cured: as meant
import torch

def scale(t):
    t *= 2  # @write
# %%
def model(x):
    h = x.tanh()  # @saved
    scale(h)
    return h
# %%
x = torch.rand(3, requires_grad=True)
model(x).square().sum().backward()  # @raised
