# clean
# after: training
cell, start = nn.RNNCell(3, 3), nn.Parameter(torch.zeros(8, 3))
opt = torch.optim.SGD([start, *cell.parameters()], lr=0.1)
for _ in range(3):
    h = start
    for _ in range(3):
        h = cell(X, h)
    h.sum().backward()
    opt.step()
