# warning: stale-cache
# after: training
# cured: not before.equal(after)
with torch.no_grad(), torch.autocast("cpu"):
    before = net(X)
    net[0].weight.data.mul_(2)  # @write
    after = net(X)
