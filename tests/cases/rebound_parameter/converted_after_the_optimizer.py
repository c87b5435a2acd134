# warning: rebound-parameter
# after: training
opt = torch.optim.SGD([w], lr=0.25)
w = w.double()  # @write
for _ in range(2):
    w.sum().backward()
    opt.step()
