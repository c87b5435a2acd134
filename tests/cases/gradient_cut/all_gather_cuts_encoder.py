# warning: gradient-cut
# Gather every rank's embeddings, to have more negatives in a contrastive loss.
import os
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
if not dist.is_initialized():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

torch.manual_seed(0)
encoder = nn.Linear(4, 3)
sharpness = torch.tensor(2.0, requires_grad=True)
mine = encoder(torch.randn(6, 4))
slots = [torch.zeros_like(mine) for _ in range(dist.get_world_size())]
dist.all_gather(slots, mine)  # @write
everyone = torch.cat(slots)
scores = sharpness * everyone[::2] @ everyone[1::2].T
F.cross_entropy(scores, torch.arange(len(scores))).backward()
result = torch.zeros(3, 4) if encoder.weight.grad is None else encoder.weight.grad
