# error: saved-overwritten
# Classify against class prototypes that a compiled function moves towards each batch.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

@torch.compile(backend="aot_eager")
def refresh(prototypes, class_means):
    prototypes.lerp_(class_means, 0.1)  # @write

encoder = nn.Linear(5, 4)
prototypes = torch.randn(3, 4)
labels = torch.arange(3).repeat(2)

features = encoder(torch.randn(6, 5))
loss = F.cross_entropy(F.linear(features, prototypes), labels)  # @saved
refresh(prototypes, features.detach().view(2, 3, 4).mean(dim=0))  # @write
loss.backward()  # @raised
result = encoder.weight.grad
