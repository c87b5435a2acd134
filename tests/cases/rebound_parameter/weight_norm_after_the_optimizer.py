# warning: rebound-parameter
# after: training
# cured: not torch.allclose(net[0].weight, first)
nn.utils.weight_norm(net[0])  # @write
fit()
