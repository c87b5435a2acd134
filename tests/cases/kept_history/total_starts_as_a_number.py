# note: kept-history
# after: training
# cured: True
def epoch():
    total = 0
    for _ in range(2):
        loss = net(X).sum()
        loss.backward()
        total += loss  # @write
    return total.item()
epoch()
