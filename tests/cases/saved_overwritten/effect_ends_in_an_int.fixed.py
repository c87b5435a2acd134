# clean
# Count two more events, and report the total.
import torch

torch.manual_seed(0)
def step():
    counts, weights = torch.ones(4), torch.ones(4, requires_grad=True)
    loss = (weights * counts.clone()).sum()
    recent = counts[:2]
    recent += 1
    loss.backward()
    return int(counts.sum())

total = step()
del step
report = [f"{total} events"]
result = torch.tensor(int(report[0].split()[0]))
