# clean
# Feed shared features to a task head and, with reversed gradients, to a domain head.
import torch
from torch import nn

torch.manual_seed(0)


class FlipGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view(x.shape)

    @staticmethod
    def backward(ctx, grad):
        return -grad


trunk, task_head, domain_head = nn.Linear(5, 8), nn.Linear(8, 3), nn.Linear(8, 2)
features = trunk(torch.randn(6, 5))
flipped = FlipGradient.apply(features)
task_logits = task_head(features.relu())
domain_logits = domain_head(flipped)
(task_logits.square().mean() + domain_logits.square().mean()).backward()
