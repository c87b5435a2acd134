# error: rebound-parameter
# A descent by hand keeps each point, and only an unrelated object has a `step()`.
import torch
def play(env):
    env.step()
w, path = torch.ones(2, requires_grad=True), []
for _ in range(3):
    path.append(w)
    w.square().sum().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad  # @write
result = torch.stack(path).detach()
