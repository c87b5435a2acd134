# warning: gradient-cut
# Get the slope of an activation, keeping the graph for a penalty on it.
import torch
from torch.autograd.functional import vjp

def activation(values):
    return values.tanh_()  # @write

source = torch.tensor([0.5, 1.0, 2.0], requires_grad=True)
_, slope = vjp(activation, source * 1.0, torch.ones(3), create_graph=True)
result = slope.detach()
