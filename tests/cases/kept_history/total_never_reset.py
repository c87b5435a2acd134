# error: kept-history
# after: training
# cured: net[0].weight.grad is not None
total = torch.zeros(())
for _ in range(3):
    total += net(X).square().mean()  # @write
    opt.zero_grad()
    total.backward()
    opt.step()
