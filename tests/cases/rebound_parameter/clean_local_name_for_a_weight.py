# clean
# after: training
def forward(x, layer=net[0]):
    weight = layer.weight
    for _ in range(2):
        weight = weight * 0.5
    return net[2](F.linear(x, weight))
fit(forward)
