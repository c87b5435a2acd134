# clean
# Get the gradient of spring energy, and print the stretches in millimetres.
import torch

torch.manual_seed(0)
stretch = torch.rand(5, requires_grad=True)
stiffness = 40.0
loss = (0.5 * stiffness * stretch ** 2).sum()
print("stretch in mm:", stretch.data * 1000)
loss.backward()
result = stretch.grad
