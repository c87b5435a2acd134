# clean
# after: training
net = net.double().float()
prune.l1_unstructured(net[0], "weight", 0.5)
parametrize.register_parametrization(net[2], "weight", nn.Softplus())
fit()
prune.remove(net[0], "weight")
fit()
