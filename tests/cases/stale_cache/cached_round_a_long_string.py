# warning: stale-cache
# after: training
parametrizations.weight_norm(net[0])
with torch.no_grad(), torch.autocast("cpu", enabled=False):
    with parametrize.cached():
        before = net(X)
        net[0].parametrizations.weight.original0.mul_(2)  # @write
        text = """one
        two"""
        after = net(X)
