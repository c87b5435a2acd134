# error: saved-overwritten
# cured: as meant
import torch

def attend(scores, mask):
    return scores.masked_fill(mask, -1e9).softmax(0)  # @saved
class State:
    def __init__(self):
        self.mask = torch.zeros(4, dtype=torch.bool)
    def visit(self, i):
        self.mask[i] = True  # @write
x, s, total = torch.rand(4, requires_grad=True), State(), 0
m = s.mask
for i in range(3):
    total = total + attend(x, m)[3]
    s.visit(i)
total.backward()  # @raised
