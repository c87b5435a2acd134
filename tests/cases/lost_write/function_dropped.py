# note: lost-write
# after: training
# cured: X.min() == 0
F.relu(X)  # @write
total = X.sum()
