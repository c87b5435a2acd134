# clean
# after: training
fit()
with torch.no_grad():
    net[0].weight = nn.Parameter(net[0].weight.round(), requires_grad=False)
fit()
