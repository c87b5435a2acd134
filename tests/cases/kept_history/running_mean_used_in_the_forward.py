# error: kept-history
# after: training
# cured: not mean.requires_grad
mean = torch.zeros(4)
for _ in range(3):
    h = net[0](X).tanh()
    mean.lerp_(h.mean(0), 0.1)  # @write
    opt.zero_grad()
    net[2](h - mean).sum().backward()
    opt.step()
