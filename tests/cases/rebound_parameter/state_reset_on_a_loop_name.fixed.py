# clean
import torch
def clear(*states):
    for state in states:
        state.zero_()
w, potential = torch.ones(3, requires_grad=True), torch.zeros(3)
for step in range(3):
    potential = 0.5 * potential + w
    potential.square().sum().backward()
    potential.detach_()
    clear(potential)
result = w.grad
