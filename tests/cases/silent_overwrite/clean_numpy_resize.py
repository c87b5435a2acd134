# clean
# Expected: runs as it does unwatched.
import numpy as np
a = np.ones(4)
a.resize(8)
result = a
