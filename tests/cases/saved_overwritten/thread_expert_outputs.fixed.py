# clean
# Run each expert in its own thread and sum their weighted outputs.
import threading
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
experts = [nn.Linear(4, 3) for _ in range(2)]
inputs, targets = torch.randn(6, 4), torch.randn(6, 3)
outputs = [None] * len(experts)

def run_expert(slot, share):
    output = experts[slot](inputs).tanh()
    outputs[slot] = output.mul(share)

workers = [threading.Thread(target=run_expert, args=job) for job in enumerate([0.7, 0.3])]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
F.mse_loss(sum(outputs), targets).backward()
result = experts[0].weight.grad
