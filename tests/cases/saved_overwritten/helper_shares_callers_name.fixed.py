# clean
# Add a bias in a helper.
import torch

torch.manual_seed(0)
def add_bias(hidden, bias):
    hidden += bias  # @note:argument-write

x = torch.tensor([0.5, -1.0, 2.0], requires_grad=True)
bias = torch.ones(3, requires_grad=True)
hidden = torch.tanh(x).clone()
add_bias(hidden, bias)
hidden.square().sum().backward()
result = x.grad
