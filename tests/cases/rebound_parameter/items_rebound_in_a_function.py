# error: rebound-parameter
# after: training
# cured: w.sum() == 0
def descend(params):
    for i in range(len(params)):
        params[i] = params[i] - 0.25 * params[i].grad  # @write
weights = [w]
for _ in range(2):
    weights[0].sum().backward()
    with torch.no_grad():
        descend(weights)
