# clean
# Prepare the next batch in a background thread, alternating between two buffers.
from concurrent.futures import ThreadPoolExecutor
import torch
from torch import nn

torch.manual_seed(0)
dataset = torch.randn(5, 8, 4)
buffers = [torch.empty(8, 4), torch.empty(8, 4)]

def load(index):
    return buffers[index % 2].copy_(dataset[index]).mul_(0.5)

model = nn.Linear(4, 1)
with ThreadPoolExecutor(max_workers=1) as pool:
    pending = pool.submit(load, 0)
    for index in range(len(dataset)):
        loss = model(pending.result()).square().sum()
        if index + 1 < len(dataset):
            pending = pool.submit(load, index + 1)
        loss.backward()
result = model.weight.grad
