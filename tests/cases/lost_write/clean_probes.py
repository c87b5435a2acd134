# clean
# after: training
def works(x):
    try:
        x.exp()  # @note:lost-write
    except RuntimeError:
        return False
    return True
works(t)
try:
    t.long().div_(2)
except RuntimeError:
    pass
