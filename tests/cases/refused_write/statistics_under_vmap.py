# error: refused-write
# after: training
vmap(nn.BatchNorm1d(3))(X.view(2, 4, 3))  # @write
