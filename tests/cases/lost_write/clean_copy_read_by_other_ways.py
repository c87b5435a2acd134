# clean
# after: training
def f(x):
    y = x.double()
    g = lambda: y.sum()
    y += 1
    return g()
f(t)
def h(x, out):
    y = x[x > 1]
    out.append(y)
    y *= 2
o = []
h(t, o)
def k(x):
    y = x.double()
    a = y.numpy()
    y += 1  # @note:alias-write
    return a.sum()
k(t)
def m(x):
    y = x.double()
    v = y[0]
    y += 1
    return v.sum()
m(t)
