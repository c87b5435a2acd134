# error: saved-overwritten
# Compile a channel gate that can weaken or strengthen each feature.
import torch

torch.manual_seed(0)

@torch.compile(backend="aot_eager")
def gate_features(features, weights):
    gate = torch.sigmoid(features @ weights)  # @saved
    gate *= 2  # @write
    return features * gate

weights = torch.randn(4, 4, requires_grad=True)
gated = gate_features(torch.randn(6, 4), weights)  # @saved @write @raised
gated.square().mean().backward()
result = weights.grad
