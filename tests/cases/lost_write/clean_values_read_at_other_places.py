# clean
import torch
depth = torch.zeros(4)
parents, children = torch.tensor([0, 1]), torch.tensor([2, 2])
depth[children] = depth[parents] + 1
seen = depth[children]
depth[children] = torch.ones(2) + 1
depth[children] = 3 - depth[children]
