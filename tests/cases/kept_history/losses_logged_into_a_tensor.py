# note: kept-history
# after: training
# cured: not log.requires_grad
log = torch.zeros(5)
for step in range(5):
    loss = net(X).sum()
    log[step] = loss  # @write
    loss.backward()
