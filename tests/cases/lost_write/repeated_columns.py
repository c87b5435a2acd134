# warning: lost-write
# after: training
# cured: t[0, 1] == -1
index = torch.tensor([1, 1])
t[:, index] = t[:, index] - 1  # @write
