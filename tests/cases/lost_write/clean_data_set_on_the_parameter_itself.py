# clean
# after: training
net.get_parameter("0.bias").data = torch.zeros(4)
dict(net.named_parameters())["2.bias"].data = torch.zeros(1)
net[0].weight.to("cpu").data = torch.ones(4, 3)
