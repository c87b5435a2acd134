# clean
# Quantise activations to eighths with a straight-through gradient.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
# %%
class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, levels):
        return values.data.mul(levels).round().div(levels)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None

def predict(encoder, head, inputs):
    activations = encoder(inputs).sigmoid()
    return head(Quantise.apply(activations, 8))
# %%
encoder, head = nn.Linear(5, 6), nn.Linear(6, 3)
inputs, labels = torch.randn(10, 5), torch.randint(3, (10,))
# %%
F.cross_entropy(predict(encoder, head, inputs), labels).backward()
result = encoder.weight.grad
