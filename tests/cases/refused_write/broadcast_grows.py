# error: refused-write
# after: training
# cured: row.equal(t)
row = torch.zeros(4)
row += t  # @write
