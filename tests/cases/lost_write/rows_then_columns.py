# warning: lost-write
# after: training
# cured: (t == -1).sum() == 4
t[[0, 2]][:, torch.tensor([1, 3])] = -1  # @write
