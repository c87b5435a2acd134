"""The layout, the map of memory and the keyboard, in a saved page and inside an iframe."""

import html

from inplace_magic.view.page import output

from . import cells
from .browser import at_step, expect, folded_page, is_within, press

ALIASED = "x = torch.ones(2)\nother = x\nx += 1\nx = x + 1\nother[1:].zero_()"
MODEL = """class Net(nn.Module):
    def forward(self, x):
        h = x.exp()
        h += 1
        return h
net = Net()"""


def in_tall_iframe(shown, content):
    """As VS Code shows outputs: sandboxed, and in a frame as tall as the whole notebook."""
    frame = f'<iframe sandbox="allow-scripts" width="1000" height="5000" srcdoc="{html.escape(content)}">'
    return shown(frame).page.frame_locator("iframe").locator(".viewer")


def test_the_map_shows_a_write_as_a_change_of_values_and_a_rebinding_as_a_move(watched, shown):
    viewer = shown(watched(ALIASED).trace.to_html())
    viewer.get_by_role("tab", name="Memory").click()
    first, second = viewer.locator(".storage").first, viewer.locator(".storage").nth(1)
    expect(first.locator(".chip")).to_have_text(["other", "x"])
    expect(first.locator("mark")).to_have_text(["2", "2"])
    expect(first.locator(".version")).to_have_text("v0 → v1")
    press(viewer, "ArrowRight")
    expect(first.locator(".departed")).to_have_text("x")
    expect(second.locator(".arrived")).to_have_text("x")
    expect(viewer.locator(".map mark")).to_have_count(0)

    first.focus()
    press(viewer, "Enter")
    expect(viewer.locator(".write .gutter")).to_have_text(["line 4", "line 6"])
    press(viewer, "Tab", "Tab", "Enter")
    at_step(viewer, 5)
    expect(first.locator("mark")).to_have_text(["0"])
    press(viewer, "m")
    expect(viewer.locator(".values .numbers")).to_have_text(["[2, 2]", "[2, 0]"])


def test_a_wrong_grad_is_marked_and_a_right_one_is_not(watched, shown):
    cell = "w = torch.ones(1, requires_grad=True)\n" + cells.SILENT.replace(
        "z.sum()", "z.sum() + w"
    )
    viewer = shown(watched(cell).trace.to_html())
    viewer.press("End")
    expect(viewer.locator(".changes tbody tr")).to_have_count(2)
    expect(viewer.locator("tr:has(.tag.flag)")).to_contain_text("x.gradshape [3]newwrong")


def test_the_full_window_gives_the_graph_its_height(watched, shown):
    viewer = shown(watched(cells.LOUD).trace.to_html())
    viewer.get_by_text("Full window").click()
    assert viewer.locator(".pane.graph").bounding_box()["height"] > 0.95 * 900
    expect(viewer.locator(".headline")).to_be_visible()
    expect(viewer.locator(".story")).to_be_hidden()
    press(viewer, "Escape")
    expect(viewer.locator(".story")).to_be_visible()


def test_the_faulty_box_is_wholly_in_sight_at_first(watched, shown):
    cell = cells.DEEP.replace("net(x).sum()", "net[2:](net[:2](x).exp().add_(1)).sum()")
    viewer = shown(watched(cell).trace.to_html(), width=900)
    expect(viewer.locator(".node.faulty")).to_be_in_viewport()
    assert is_within(viewer.locator(".node.faulty"), viewer.locator(".canvas"))


def test_a_box_is_reached_by_keyboard_and_a_saved_page_does_not_promise_to_open_it(watched, shown):
    viewer = shown(folded_page(watched(cells.DEEP).trace))
    viewer.get_by_text("Full window").focus()
    for _ in range(viewer.locator(".node").count()):
        press(viewer, "Tab")
        assert is_within(viewer.locator(".node:focus"), viewer.locator(".canvas"))
    viewer.locator(".node.folded").first.press("Enter")
    expect(viewer.get_by_role("status")).to_contain_text("--view widget")
    expect(viewer.locator(".legend")).to_contain_text("folded")
    expect(viewer.locator(".legend")).not_to_contain_text("click")


def test_an_iframe_shows_only_controls_that_work_there(shell, watched, shown):
    shell.run_cell(MODEL, store_history=True)
    cell = "x = torch.ones(2, requires_grad=True)\nnet(x).sum().backward()"
    trace = watched(cell, "--view none --fix").trace
    viewer = in_tall_iframe(shown, output(trace._report, trace._drawing, "a link that never comes"))
    viewer.get_by_label("First step").click()
    at_step(viewer, 1)
    assert viewer.locator(".panes").bounding_box()["height"] < 700
    labels = viewer.locator("button").filter(visible=True).all_inner_texts()
    assert not [text for text in labels if text.startswith(("Apply", "Full", "SVG", "Copy", "Ins"))]
    viewer.get_by_text("to copy").first.click()
    expect(viewer.locator(".to-copy pre").first).to_contain_text("h = h + 1")

    shell.run_cell(viewer.locator(".call").first.inner_text()).raise_error()
    run = watched(cell)
    assert run.trace.findings == [] and run.ns["x"].grad.equal(run.ns["x"].exp())
