"""The viewer in real JupyterLab, Notebook 7 and exported HTML, in Chromium."""

import subprocess
import sys

import nbformat
import pytest

from ..jupyter import SETUP, Notebook, Server
from .browser import at_step, expect, is_within

BROKEN = """
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x.exp()  # <b>not bold</b>
v = y[1:]
v += 1"""
DEEP = """%config AutogradWatch.max_nodes = 10
class Block(nn.Module):
    def forward(self, x):
        x = x.tanh()
        x = x.tanh()
        return x.tanh()
net = nn.Sequential(*[Block() for _ in range(4)])"""
LOOP = """%%autograd_watch
w = torch.ones(3, requires_grad=True)
for epoch in range(7):
    p = w * 2
    if epoch == 6: p[0] *= 0.5
    loss = p.sum()"""
LOSSES = "def loss_of(t):\n    t = t.sigmoid()\n    t *= 2\n    return t.sum()\n"
MODEL = """class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
    def forward(self, x):
        h = self.linear(x).exp()
        h += 1  # above one
        return h
from losses import loss_of
net = Net()
weight = net.linear.weight"""
TRAIN = "%%autograd_watch --fix\nloss_of(net(torch.ones(2))).backward()"
WAIT = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("lab"))
    yield running
    running.close()


@pytest.mark.parametrize("view", ["auto", "widget"])
def test_stepping_follows_the_kernel_both_ways(browser, server, view):
    cells = [f"%%autograd_watch -o trace --view {view}{BROKEN}", "trace.widget.step = 0"]
    server.write(f"{view}.ipynb", [SETUP, *cells, "print('at', trace.widget.step)"])
    notebook = Notebook(browser, server, f"{view}.ipynb")
    notebook.run(0, 1)
    viewer = notebook.viewer(1)
    expect(viewer.locator(".headline")).to_contain_text("Line 5 overwrote y")
    expect(viewer.locator(".listing")).to_contain_text("<b>not bold</b>")
    at_step(viewer, 4)

    notebook.run(2)
    at_step(viewer, 1)
    expect(viewer.locator(".node.future")).to_have_count(3)
    viewer.get_by_label("Next step").click()
    at_step(viewer, 2)
    notebook.page.keyboard.press("ArrowRight")
    expect(viewer.locator(".line.current")).to_contain_text("v = y[1:]")
    viewer.locator(".node.inplace").click()
    expect(viewer.locator("td.name")).to_have_text(["vshape [2]", "yshape [3]"])
    viewer.locator(".mark", has_text="saved").first.click()
    at_step(viewer, 2)
    for _ in range(60):  # the model holds a message back until its last one is answered
        notebook.run(3)
        if "at 1" in notebook.cell(3).inner_text():
            break
        notebook.page.wait_for_timeout(250)
    expect(notebook.cell(3)).to_contain_text("at 1")
    assert notebook.errors == []


@pytest.mark.parametrize("app", ["lab/tree", "notebooks"])
def test_the_notebooks_keys_work_after_a_click_and_it_steps_when_reopened(browser, server, app):
    name = f"saved-{app[:3]}.ipynb"
    server.write(name, [SETUP, f"%%autograd_watch{BROKEN}", "last = 1"])
    notebook = Notebook(browser, server, name, app)
    notebook.run(0, 1)
    viewer, keyboard = notebook.viewer(1), notebook.page.keyboard
    viewer.get_by_label("Previous step").click()
    viewer.get_by_role("searchbox").click()
    keyboard.type("old")
    keyboard.press("Control+a")
    keyboard.type("xddb")  # to the notebook: cut, delete and insert a cell
    expect(viewer.get_by_role("searchbox")).to_have_value("xddb")
    viewer.get_by_label("First step").click()
    keyboard.press("ArrowDown")
    at_step(viewer, 2)
    expect(notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(3)
    keyboard.press("Shift+Enter")
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[3]:")
    at_step(viewer, 4)
    viewer.locator(".line", has_text="y = x.exp()").click()
    with notebook.page.expect_response(
        lambda reply: reply.request.method == "PUT" and name in reply.url
    ):
        keyboard.press("Control+s")
    assert nbformat.read(server.folder / name, 4).cells[1].execution_count == 3
    notebook.stop_kernel()
    notebook.page.close()

    reopened = Notebook(browser, server, name, app)
    reopened.stop_kernel()
    assert name not in [session["path"] for session in server.api("sessions")]
    viewer = reopened.viewer(1)
    viewer.get_by_label("Previous step").click()
    at_step(viewer, 3)
    expect(viewer.locator(".node.inplace")).to_have_count(1)


def test_ten_lines_fit_one_screen_and_the_full_window_keeps_the_keys(browser, server):
    cell = f"%%autograd_watch{BROKEN}\n" + "z = y * 2\n" * 5 + "z.sum().backward()"
    server.write("screen.ipynb", [SETUP, cell, "last = 1"])
    notebook = Notebook(browser, server, "screen.ipynb", size=(1366, 768))
    notebook.page.evaluate("jupyterapp.shell.expandLeft()")
    notebook.run(0, 1)
    viewer, keyboard = notebook.viewer(1), notebook.page.keyboard
    viewer.evaluate("element => element.scrollIntoView()")
    expect(viewer).to_be_in_viewport(ratio=0.99)
    for scroller in viewer.locator(".code .scroller, .changes .scroller").all():
        assert scroller.evaluate("e => e.scrollHeight <= e.clientHeight")
    assert is_within(viewer.locator(".node.faulty"), viewer.locator(".canvas"))

    viewer.get_by_text("Full window").click()
    for key in ["q", "x", "d", "d", "Shift+Enter", *["Tab"] * 40, "x"]:
        keyboard.press(key)
    viewer.locator(".line").last.click()
    keyboard.type("qxb")
    keyboard.press("Home")
    at_step(viewer, 1)
    keyboard.press("Escape")
    expect(viewer.get_by_text("Full window", exact=True)).to_be_focused()
    expect(notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(3)
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[2]:")


def test_boxes_open_and_close_while_the_kernel_lives(browser, server):
    deep = "%%autograd_watch\nout = net(torch.ones(2, requires_grad=True))"
    server.write("boxes.ipynb", [f"{SETUP}\n{DEEP}", deep, LOOP, WAIT])
    notebook = Notebook(browser, server, "boxes.ipynb")
    notebook.run(0, 1, 2)
    graph, loop = notebook.viewer(1), notebook.viewer(2)
    folded = graph.locator(".node.folded")
    expect(folded).to_have_count(4)
    graph.get_by_label("First step").click()
    for left in (3, 2, 1):
        graph.get_by_text("Fit").click()
        folded.first.click()
        expect(folded).to_have_count(left)
        expect(graph.locator(".node.op.future")).to_have_count(0)
    graph.get_by_role("button", name="net.1").click()
    expect(folded).to_contain_text(["net.1", "net.3"])
    graph.get_by_text("Fit").click()
    graph.locator(".closes", has_text="net.2").click()
    expect(folded).to_have_count(3)
    graph.get_by_text("Fold all").press("Enter")
    expect(folded).to_have_count(4)
    folded.first.press("Enter")
    expect(graph.locator(".node.op:focus")).to_have_count(1)
    graph.get_by_text("Fold all").click()
    expect(folded).to_have_count(4)
    notebook.page.keyboard.press("End")
    at_step(graph, 13)

    loop.get_by_text("Fit").click()
    for _ in range(2):
        loop.locator(".node", has_text="SumBackward0").click()
    expect(loop.locator(".node", has_text="SumBackward0")).to_contain_text(["v0", "× 6"])

    notebook.start(3)
    folded.first.click()
    # A kernel with subshells draws even while it is busy.
    expect(
        graph.get_by_text("The kernel is busy").or_(
            graph.get_by_text("Fold all").filter(visible=True)
        )
    ).to_be_visible()
    (server.folder / "go").touch()
    expect(folded).to_have_count(3)

    notebook.restart_kernel()
    graph.get_by_text("Fit").click()
    folded.first.click()
    expect(graph.get_by_role("status")).to_contain_text("Run the cell again")
    assert notebook.errors == []


def test_a_double_click_inserts_the_repair_once(browser, server):
    server.write("insert.ipynb", [SETUP, f"%%autograd_watch --fix{BROKEN}", "last = 1"])
    notebook = Notebook(browser, server, "insert.ipynb")
    notebook.run(0, 1)
    viewer = notebook.viewer(1)
    viewer.get_by_text("Insert as new cell").first.dblclick(delay=30)
    expect(notebook.cell(2)).to_contain_text("y = x.exp().clone()")
    expect(notebook.cell(1).locator(".cm-content")).not_to_contain_text("clone")
    notebook.theme("Dark")
    expect(viewer).to_have_class("viewer dark")
    expect(notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(4)


def test_apply_takes_a_model_in_an_earlier_cell_to_a_training_cell_that_runs(browser, server):
    (server.folder / "losses.py").write_text(LOSSES)
    server.write("apply.ipynb", [SETUP, MODEL, TRAIN, "print('kept', net.linear.weight is weight)"])
    notebook = Notebook(browser, server, "apply.ipynb")
    notebook.run(0, 1, 2)
    viewer = notebook.viewer(2)
    expect(viewer.locator(".fix").first).to_contain_text("line 7 of In[2]")
    apply = viewer.get_by_role("button", name="Apply").first
    (server.folder / "losses.py").chmod(0o444)
    apply.click()
    expect(viewer.locator(".applied.refused")).to_contain_text("it is read-only")
    (server.folder / "losses.py").chmod(0o644)
    apply.dblclick(delay=30)
    expect(viewer.locator(".applied.done")).to_contain_text("In[2] now has the repaired text")
    expect(notebook.cell(1).locator(".cm-content")).to_contain_text("h = h + 1  # above one")
    assert "t = t * 2" in (server.folder / "losses.py").read_text()
    notebook.run(2, 3)
    expect(notebook.viewer(2).locator(".calm.sure")).to_be_visible()
    expect(notebook.cell(3)).to_contain_text("kept True")
    assert notebook.errors == []


def test_apply_does_not_offer_the_old_text_of_a_cell_that_was_edited(browser, server):
    (server.folder / "losses.py").write_text(LOSSES.replace("t *= 2", "t = t * 2"))
    asking = TRAIN.replace("\n", "\n!echo the kernel runs this in its own way\n")
    server.write("edited.ipynb", [SETUP, MODEL, asking])
    notebook = Notebook(browser, server, "edited.ipynb")
    notebook.run(0, 1, 2)
    editor, fix = notebook.cell(1).locator(".cm-content"), notebook.viewer(2).locator(".fix").first
    expect(fix).to_contain_text("✓ verified")
    editor.press("Control+End")
    editor.press_sequentially("  # mine")
    fix.get_by_role("button", name="Apply").click()
    expect(fix.locator(".applied.done")).to_contain_text("In[2] was left as it is")
    expect(fix.get_by_text("Copy repaired")).to_have_count(0)
    expect(editor).to_contain_text("# mine")


def test_an_exported_notebook_works_offline(browser, server):
    server.write("export.ipynb", [SETUP, f"%%autograd_watch{BROKEN}"])
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "export.ipynb"]
    subprocess.run(command, cwd=server.folder, check=True, capture_output=True)
    context = browser.new_context(offline=True, viewport={"width": 800, "height": 900})
    page = context.new_page()
    page.goto((server.folder / "export.html").as_uri())
    viewer = page.locator(".viewer")
    viewer.get_by_label("First step").click()
    at_step(viewer, 1)
    assert viewer.evaluate("element => element.scrollWidth <= element.clientWidth")
