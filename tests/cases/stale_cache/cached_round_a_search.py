# warning: stale-cache
# after: training
# cured: scores[0] != scores[1]
parametrizations.weight_norm(net[0])
scores = []
with torch.no_grad():
    with parametrize.cached():
        for _ in range(2):
            scores.append(net(X).sum().item())
            net[0].parametrizations.weight.original0.mul_(2)  # @write
