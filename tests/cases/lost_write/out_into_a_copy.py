# warning: lost-write
# after: training
# cured: t[1, 0] == -4
torch.neg(t[:2], out=t[[0, 1]])  # @write
