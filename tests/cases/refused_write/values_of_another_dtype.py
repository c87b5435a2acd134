# error: refused-write
# after: training
# cured: t[1].sum() == 4
t[[0, 1]] = torch.ones(2, 4).double()  # @write
