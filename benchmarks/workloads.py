"""The cells that the benchmarks run."""

from typing import NamedTuple

IMPORTS = "import torch; from torch import nn; import torch.nn.functional as F"


class Workload(NamedTuple):
    setup: str
    cell: str


TRAIN = """
for _ in range(3):
    opt.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    opt.step()
"""

RESNET = """
class Block(nn.Module):
    def __init__(self, n_in, n_out, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(n_out, n_out, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(n_out), nn.BatchNorm2d(n_out)
        self.relu = nn.ReLU(inplace=True)
        self.skip = nn.Identity() if stride == 1 else nn.Sequential(
            nn.Conv2d(n_in, n_out, 1, stride, bias=False), nn.BatchNorm2d(n_out))

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += self.skip(x)
        return self.relu(out)

widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
model = nn.Sequential(
    nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1),
    *[Block(a, b, b // a) for a, b in zip(widths, widths[1:])],
    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
inputs, labels = torch.randn(8, 3, 64, 64), torch.randint(10, (8,))
"""

TRANSFORMER = """
layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model = nn.Sequential(
    nn.Embedding(1000, 256), nn.TransformerEncoder(layer, 4),
    nn.Linear(256, 1000), nn.Flatten(0, 1))
opt = torch.optim.AdamW(model.parameters(), lr=1e-4)
inputs, labels = torch.randint(1000, (8, 64)), torch.randint(1000, (8 * 64,))
"""

SMALL = "w, x = (0.3 * torch.randn(8, 8)).requires_grad_(), torch.randn(4, 8)"

TINY_LOOP = """
for _ in range(2000):
    h = (x @ w).tanh() * 2
    h += 1
    h.square().mean().backward()
    with torch.no_grad():
        w -= 0.01 * w.grad
        w.grad.zero_()
"""

LONG_CHAIN = """
h = x
for _ in range(4000):
    h = h @ w
    h += x
    h = h.tanh()
h.sum().backward()
"""

MLP = """
import numpy as np
model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
rows, targets = np.random.rand(4096, 32).astype("float32"), torch.randn(64, 1)
opt = torch.optim.Adam(model.parameters())
velocities = [torch.zeros_like(p) for p in model.parameters()]
"""

DATA_UPDATES = """
for _ in range(400):
    model.zero_grad()
    F.mse_loss(model(torch.randn(64, 32)), targets).backward()
    for p, velocity in zip(model.parameters(), velocities):
        velocity.mul_(0.9).add_(p.grad.data)
        p.data -= 0.01 * velocity
"""

NUMPY_BATCHES = """
for step in range(300):
    start = step % 64 * 64
    loss = F.mse_loss(model(torch.from_numpy(rows[start : start + 64])), targets)
    opt.zero_grad()
    loss.backward()
    opt.step()
"""

TEXT = """
lines = [" ".join(f"Word{(i * j) % 997}," for j in range(40)) for i in range(5000)]

def encode(line, vocabulary):
    ids = []
    for word in line.split():
        word = word.strip(",").lower()
        ids.append(vocabulary.setdefault(word, len(vocabulary)))
    return ids
"""

PLAIN_PYTHON = """
vocabulary = {}
tokens = torch.tensor([encode(line, vocabulary) for line in lines])
"""

FUSED = MLP + "opt = torch.optim.Adam(model.parameters(), fused=True)"

TWO_VIEWS_SETUP = """
model = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 8))
opt, inputs, log = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(2, 64, 32), []
"""

TWO_VIEWS = """
for _ in range(300):
    loss = F.mse_loss(model(inputs[0]), model(inputs[1]))
    log.append(loss.detach().numpy().copy())
    opt.zero_grad()
    loss.backward()
    opt.step()
"""

BLOCKS = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(16, 16)

    def forward(self, x):
        value, gate = self.up(self.norm(x)).chunk(2, dim=-1)
        h = self.down(value * F.silu(gate))
        h += x
        return h

def train_step(model, opt, x):
    loss = model(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss.item()

model = nn.Sequential(*[Block() for _ in range(6)])
opt = torch.optim.AdamW(model.parameters(), foreach=True)
"""

IN_METHODS = """
losses = [train_step(model, opt, torch.randn(4, 16)) for _ in range(120)]
"""

CONFIG = """
import copy, pprint
config = {f"group{i}": {"rate": i / 10, "names": list("abcdef")} for i in range(40)}
"""

LIBRARY_PYTHON = """
for _ in range(150):
    text = pprint.pformat(copy.deepcopy(config))
"""

ONE_BATCH = MLP + "inputs = torch.randn(64, 32)\n"

CLIPPED = """
for _ in range(300):
    loss = F.mse_loss(model(inputs), targets)
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
"""

TEACHER = ONE_BATCH + "import copy; teacher = copy.deepcopy(model).requires_grad_(False)"

MOVING_AVERAGE = """
for _ in range(300):
    loss = F.mse_loss(model(inputs), targets)
    opt.zero_grad()
    loss.backward()
    opt.step()
    with torch.no_grad():
        for mean, p in zip(teacher.parameters(), model.parameters()):
            mean.mul_(0.99).add_(p, alpha=0.01)
"""

WORKLOADS = {
    "resnet": Workload(RESNET, TRAIN),
    "transformer": Workload(TRANSFORMER, TRAIN),
    "tiny_loop": Workload(SMALL, TINY_LOOP),
    "long_chain": Workload(SMALL, LONG_CHAIN),
    "data_updates": Workload(MLP, DATA_UPDATES),
    "numpy_batches": Workload(MLP, NUMPY_BATCHES),
    "in_methods": Workload(BLOCKS, IN_METHODS),
    "fused_steps": Workload(FUSED, NUMPY_BATCHES),
    "clipped": Workload(ONE_BATCH, CLIPPED),
    "moving_average": Workload(TEACHER, MOVING_AVERAGE),
    "two_views": Workload(TWO_VIEWS_SETUP, TWO_VIEWS),
    "plain_python": Workload(TEXT, PLAIN_PYTHON),
    "library_python": Workload(CONFIG, LIBRARY_PYTHON),
}
