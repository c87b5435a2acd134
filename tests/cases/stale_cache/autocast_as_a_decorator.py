# warning: stale-cache
# after: training
# cured: losses[0] != losses[1]
@torch.autocast("cpu")
def train():
    losses = []
    for _ in range(2):
        losses.append((loss := net(X).sum()).item())
        loss.backward()
        opt.step()  # @write
    return losses
losses = train()
