# error: saved-overwritten
# fix: verified
# Keep a replica's BatchNorm statistics in step with a lead copy while scoring two batches.
import copy
import torch
from torch import nn

torch.manual_seed(0)
lead = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 1))
replica = copy.deepcopy(lead)


def pull_statistics(module, args=()):
    module.load_state_dict(dict(lead.named_buffers()), strict=False)  # @write


replica.register_forward_pre_hook(pull_statistics)
first, second = torch.randn(12, 5), torch.randn(12, 5)
first_score = replica(first)  # @saved
second_score = replica(second)
loss = nn.functional.softplus(second_score - first_score).mean()
loss.backward()  # @raised
