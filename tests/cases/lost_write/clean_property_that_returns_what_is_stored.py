# clean
# after: training
class Holder:
    def __init__(self):
        self._value = torch.zeros(3)
    @property
    def value(self):
        return self._value
    @property
    def doubled(self):
        return self._value * 2
    @doubled.setter
    def doubled(self, new):
        self._value = new / 2
holder = Holder()
holder.value[0] = 1
holder.value.add_(1)
holder.value.data = torch.ones(3)
holder.doubled += 1
