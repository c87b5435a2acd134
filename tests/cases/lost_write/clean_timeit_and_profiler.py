# clean
# after: training
def work():
    t.sqrt()  # @note:lost-write
timeit.timeit(work, number=1)
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False):
    torch.addmm(X, X, torch.eye(3))  # @note:lost-write
