# clean
# Decay the edge weights of a sparse graph before backward has run.
import torch

torch.manual_seed(0)
strengths = torch.tensor([1.0, 2.0, 3.0])
graph = torch.sparse_coo_tensor([[0, 1, 2], [1, 2, 0]], strengths, (3, 3))
features = torch.randn(3, 2, requires_grad=True)
loss = torch.sparse.mm(graph, features).square().sum()
strengths = strengths * 0.5
loss.backward()
result = features.grad
