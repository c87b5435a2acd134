# warning: rebound-parameter
# after: training
# cured: w.sum() == 0
def update(p):
    p = p - 0.5 * p.grad  # @write
    p.grad = None
w.sum().backward()
update(w)
