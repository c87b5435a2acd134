# clean
# Train a compiled residual layer that counts the samples it has seen.
import torch

torch.manual_seed(0)

@torch.compile(backend="aot_eager")
def residual_layer(inputs, weights, samples_seen):
    samples_seen += len(inputs)
    hidden = inputs @ weights
    hidden += inputs
    return hidden.relu_()

weights = torch.randn(4, 4, requires_grad=True)
samples_seen = torch.zeros(())
batches = torch.randn(2, 6, 4)
for inputs in batches:
    residual_layer(inputs, weights, samples_seen).square().sum().backward()
result = weights.grad / samples_seen
