# warning: rebound-parameter
# after: training
# cured: not net[0].weight.equal(first)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
net.load_state_dict(copy.deepcopy(net.state_dict()), assign=True)  # @write
fit(net, opt)
