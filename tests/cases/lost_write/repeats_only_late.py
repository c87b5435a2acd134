# warning: lost-write
# after: training
# cured: counts.sum() == 800
counts = torch.zeros(4)
for step in range(400):
    counts[torch.tensor([0, 1 if step < 399 else -4])] += 1  # @write
