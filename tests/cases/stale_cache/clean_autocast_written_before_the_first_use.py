# clean
# after: training
with torch.autocast("cpu"), torch.no_grad():
    net[0].weight.mul_(2)
    net(X)
    net(X)
