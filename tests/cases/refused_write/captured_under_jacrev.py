# error: refused-write
# after: training
def double(x):
    t[0, 0] += 1  # @write
    return 2 * x
jacrev(double)(X[0])
