"""The viewer in real JupyterLab, Notebook 7 and exported HTML, in Chromium."""

import importlib.util
import os
import subprocess
import sys

import pytest

from .jupyter import SETUP, Notebook, Server, chromium, find_chromium

NEEDED = ("playwright", "jupyterlab", "notebook", "nbconvert")
MISSING = [name for name in NEEDED if not importlib.util.find_spec(name)]
MISSING += [] if find_chromium() else ["Chromium (set CHROMIUM to its path)"]
if MISSING and not os.environ.get("REQUIRE_BROWSER"):
    pytest.skip(f"the browser tests need {', '.join(MISSING)}", allow_module_level=True)

from playwright.sync_api import expect  # noqa: E402

expect.set_options(timeout=30_000)
BROKEN = """
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x.exp()  # <b>not bold</b>
v = y[1:]
v += 1"""
DEEP = """%config AutogradWatch.max_nodes = 10
net = nn.Sequential(*[nn.Sequential(*[nn.Tanh() for _ in range(5)]) for _ in range(4)])"""


@pytest.fixture
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("lab"))
    yield running
    running.close()


def at_step(viewer, number):
    expect(viewer.locator(".counter")).to_contain_text(f"step {number} of")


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
    expect(viewer.locator("td.name")).to_have_text(["v[2]", "y[3]"])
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
def test_a_saved_notebook_steps_with_no_kernel(browser, server, app):
    name = f"saved-{app[:3]}.ipynb"
    server.write(name, [SETUP, f"%%autograd_watch{BROKEN}"])
    notebook = Notebook(browser, server, name, app)
    notebook.run(0, 1)
    notebook.viewer(1)
    notebook.command("docmanager:save")
    notebook.stop_kernel()
    notebook.page.close()

    reopened = Notebook(browser, server, name, app)
    reopened.stop_kernel()
    assert name not in [session["path"] for session in server.api("sessions")]
    viewer = reopened.viewer(1)
    viewer.get_by_label("Previous step").click()
    at_step(viewer, 3)
    expect(viewer.locator(".node.inplace")).to_have_count(1)


def test_a_folded_box_opens_and_a_repair_is_inserted(browser, server):
    deep = "%%autograd_watch\nout = net(torch.ones(2, requires_grad=True))"
    server.write("more.ipynb", [f"{SETUP}\n{DEEP}", deep, f"%%autograd_watch --fix{BROKEN}"])
    notebook = Notebook(browser, server, "more.ipynb")
    notebook.run(0, 1, 2)
    graph = notebook.viewer(1)
    expect(graph.locator(".node.folded")).to_have_count(4)
    graph.locator(".node.folded").first.click()
    expect(graph.locator(".node.folded")).to_have_count(3)

    notebook.viewer(2).get_by_text("Insert as new cell").first.click()
    expect(notebook.cell(3)).to_contain_text("y = x.exp().clone()")
    expect(notebook.cell(2).locator(".cm-content")).not_to_contain_text("clone")
    notebook.theme("Dark")
    expect(graph).to_have_class("viewer dark")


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
