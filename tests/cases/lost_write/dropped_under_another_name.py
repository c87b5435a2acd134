# note: lost-write
# after: training
# cured: X.min() == 0
from torch import relu as rectify
rectify(X)  # @write
total = X.sum()
