# warning: lost-write
# after: training
# cured: torch.allclose(net[0].weight, torch.tensor(2.0))
parametrizations.weight_norm(net[0])
net[0].weight.data.fill_(2)  # @write
done = True
