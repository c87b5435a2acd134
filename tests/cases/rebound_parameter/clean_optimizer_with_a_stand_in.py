# clean
# after: training
o = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=.1)
net(X).sum().backward()
o.step()
