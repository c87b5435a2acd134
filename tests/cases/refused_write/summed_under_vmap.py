# error: refused-write
# after: training
# cured: out.equal(X)
def total(x):
    result = torch.zeros(3)
    result += x  # @write
    return result
out = vmap(total)(X)
