# note: argument-write
# fix: verified
# Sample tokens at a low temperature and record their log-probability under the unscaled model.
import torch
from torch import nn

torch.manual_seed(0)
def sample(logits, temperature):
    scores = logits.float()
    scores /= temperature  # @write
    return torch.multinomial(scores.softmax(dim=-1), 1)

lm_head = nn.Linear(8, 12)
with torch.no_grad():
    logits = lm_head(torch.randn(4, 8))
    picked = sample(logits, temperature=0.3)
    result = logits.log_softmax(dim=-1).gather(1, picked)
