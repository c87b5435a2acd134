# error: refused-write
# after: training
# cured: result.dtype == torch.float32 and torch.allclose(result[:, 0], X.sum(1))
dtype_count = 3
def padded(row):
    out = torch.zeros(dtype_count)
    out[0] = row.sum()  # @write
    return out
result = vmap(padded)(X.double())
