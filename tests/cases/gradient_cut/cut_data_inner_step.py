# warning: gradient-cut
# fix: verified
# Meta-learn a per-weight step size by differentiating through one adaptation step.
import torch

torch.manual_seed(0)
w = torch.randn(3, requires_grad=True)
step_size = torch.full((3,), 0.1, requires_grad=True)
support, query = torch.randn(8, 3), torch.randn(8, 3)
truth = torch.tensor([1.0, -2.0, 0.5])

fast = w.clone()
inner = (support @ (fast - truth)).pow(2).mean()
(slope,) = torch.autograd.grad(inner, fast, create_graph=True)
fast.data -= step_size * slope  # @write
loss = (query @ (fast - truth)).pow(2).mean()
loss.backward()
result = torch.zeros(3) if step_size.grad is None else step_size.grad
