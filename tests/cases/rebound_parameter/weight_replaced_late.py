# warning: rebound-parameter
# after: training
# cured: net[0].weight.abs().sum() > 0
for step in range(120):
    if step == 118:
        net[0].weight = nn.Parameter(torch.zeros(4, 3))  # @write
    fit(steps=1)
