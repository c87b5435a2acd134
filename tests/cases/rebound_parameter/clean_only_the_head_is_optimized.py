# clean
# after: training
fit(net, torch.optim.SGD(net[2].parameters(), lr=0.1))
