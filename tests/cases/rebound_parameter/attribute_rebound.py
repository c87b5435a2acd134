# error: rebound-parameter
# after: training
# cured: line.k == 0
class Line:
    def __init__(self):
        self.k = torch.ones(1, requires_grad=True)
    @torch.no_grad()
    def step(self):
        self.k = self.k - 0.5 * self.k.grad  # @write
line = Line()
for _ in range(2):
    line.k.sum().backward()
    line.step()
