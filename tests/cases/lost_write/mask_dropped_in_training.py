# warning: lost-write
# after: training
# cured: out.min() == 0
def attend(scores):
    scores.masked_fill(scores > 0, -1e9)  # @write
    return scores.softmax(0)
out = attend(X @ w)
out.square().sum().backward()
