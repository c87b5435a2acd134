# clean
# after: training
parametrizations.weight_norm(net[0])
with parametrize.cached(), torch.no_grad():
    net(X)
    net[2].weight.mul_(2)
    net[0].bias.add_(1)
    net(X)
