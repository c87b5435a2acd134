# error: rebound-parameter
# after: training
# cured: [p[0].item() for p in path] == [0.25, 0]
path = []
for _ in range(2):
    w.sum().backward()
    w = w - 0.25 * w.grad  # @write
    path.append(w.detach())
