# clean
# after: training
nn.utils.spectral_norm(net[0])
nn.init.orthogonal_(net[0].weight)
fit()
