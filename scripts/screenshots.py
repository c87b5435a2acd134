"""Remakes docs/images from real JupyterLab."""

import tempfile
from pathlib import Path

from benchmarks.workloads import WORKLOADS
from tests.jupyter import SETUP, Notebook, Server, chromium

IMAGES = Path(__file__).parent.parent / "docs" / "images"
RESNET = WORKLOADS["resnet"]
CELLS = {
    "diagnosis": """%%autograd_watch
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x.exp()
v = y[1:]
v += 1
y.sum().backward()""",
    "memory": """%%autograd_watch
x = torch.tensor([1.0, 2.0, 3.0])
y = torch.tensor([10.0, 20.0, 30.0])
other, tail = x, x[1:]
x += y
x = x + y""",
    "backpropagation": """%%autograd_watch
x = torch.tensor([1.0, 2.0])
w = torch.tensor([1.5, -0.5], requires_grad=True)
b = torch.tensor(-0.5, requires_grad=True)
y = torch.sigmoid((w * x).sum() + b)
loss = y**2
loss.backward()""",
    "backward": """%%autograd_watch
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x * 2
z = y**2
y.data += 1
loss = z.sum()
loss.backward()""",
    "advice": """%%autograd_watch --advise
net = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Dropout(),
                    nn.Linear(2048, 2048), nn.SiLU(inplace=True))
x = torch.randn(1024, 256)
out = net(x)
out.sum().backward()""",
    "resnet": "%%autograd_watch\n" + RESNET.setup.strip() + RESNET.cell,
}
PARTS = {"advice": ".advice"}
KEYS = {
    "memory": ["m", "End"],
    "backpropagation": ["g", *["ArrowRight"] * 5],
    "backward": ["g", "ArrowRight"],
}
DARK = {"resnet"}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        server = Server(Path(folder))
        try:
            server.write("shots.ipynb", [SETUP, *CELLS.values()])
            notebook = Notebook(browser, server, "shots.ipynb", size=(1366, 900), scale=1.5)
            notebook.run(0)
            for index, name in enumerate(CELLS, 1):
                notebook.run(index)
                viewer = notebook.viewer(index)
                for key in KEYS.get(name, ()):
                    viewer.press(key)
                viewer.blur()
                if name in DARK:
                    notebook.theme("Dark")
                notebook.page.wait_for_timeout(2000)
                part = viewer.locator(PARTS[name]) if name in PARTS else viewer
                part.screenshot(path=IMAGES / f"{name}.png")
        finally:
            server.close()


if __name__ == "__main__":
    main()
