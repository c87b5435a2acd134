"""A saved page in Chromium, with no kernel."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from inplace_magic.model import Location
from inplace_magic.view.drawing import DrawingLimits, draw
from inplace_magic.view.page import output

from . import cells
from .browser import at_node, at_step, expect, folded_page, is_within, press
from .hooks import checked_backward

WRITES = "a = torch.ones(2)\na += 1\nb = a * 2\na += 1\nb += 1"


def test_keys_still_step_after_a_click_on_a_row_and_in_capitals(watched, shown):
    viewer = shown(watched(WRITES).trace.to_html())
    viewer.locator("td.name").click()
    at_step(viewer, 4)
    press(viewer, "ArrowLeft")
    at_step(viewer, 3)
    press(viewer, "Shift+W")
    at_step(viewer, 4)
    press(viewer, "Shift+ArrowLeft", "Control+ArrowLeft", "W")
    at_step(viewer, 5)


def test_only_a_run_that_was_checked_to_its_end_gets_the_tick(watched, shown):
    expect(shown(watched(WRITES).trace.to_html()).locator(".calm .icon")).to_have_text("✓")
    expect(shown(watched(f"{WRITES}\n1 / 0").trace.to_html()).locator(".icon")).to_have_text("i")
    for cell in (WRITES, cells.LOUD):
        trace = watched(cell).trace
        trace._report.recording.gaps += ["Could not see into `kernel`.", "Nor into `other`."]
        viewer = shown(trace.to_html())
        expect(viewer.locator(".calm .icon")).to_have_text("?")
        expect(viewer.locator(".calm")).to_contain_text("Could not see into kernel.")
        expect(viewer.locator(".unchecked")).to_have_text("Nor into other.")


def test_a_finding_shows_the_line_inside_the_library(watched, shown):
    trace = watched(cells.LOUD).trace
    marks = trace.findings[0].marks
    library = Location("/env/site-packages/lib/layers.py", 70, "h.mul_(<b>)")
    location = dataclasses.replace(marks[1].place.location, library=library)
    place = dataclasses.replace(marks[1].place, location=location)
    marks[1] = dataclasses.replace(marks[1], place=place)
    row = shown(trace.to_html()).locator(".mark", has_text="written")
    expect(row.locator(".library > *")).to_have_text(["in lib/layers.py, line 70", "h.mul_(<b>)"])


def test_a_small_change_to_a_large_value_shows(watched, shown):
    trace = watched("a = torch.tensor([1000.0, 10000.0])\na += torch.tensor([0.4, 1.0])").trace
    expect(shown(trace.to_html()).locator("mark")).to_have_text(["1000.4", "10001"])


def test_nothing_is_clipped_or_pushed_sideways_in_a_narrow_window(watched, shown):
    name = "running_average_of_the_squared_gradient_of_the_first_layer"
    trace = watched(f"""
        {name} = torch.ones(4, requires_grad=True).exp()
        view_of_{name} = {name}[1:]
        for _ in range(2): view_of_{name}.mul_(torch.nn.functional.softplus(torch.ones(3)))
    """).trace
    viewer = shown(trace.to_html(), width=560)  # what JupyterLab leaves of 700 px
    for element in viewer.locator(".scroller, header, .toolbar, .story").all():
        assert element.evaluate("e => e.scrollWidth <= e.clientWidth")
    broken_words = """source => [...source.childNodes].filter(n => n.data).flatMap(text =>
        [...text.data.matchAll(/[a-z]+/g)].filter(word => {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(word => word[0]))"""
    assert [
        w for line in viewer.locator(".source").all() for w in line.evaluate(broken_words)
    ] == []


def test_search_looks_inside_folded_boxes_and_the_window_fills(watched, shown):
    viewer = shown(folded_page(watched(cells.DEEP).trace), width=560)
    viewer.locator(".node.folded").first.click()
    expect(viewer.get_by_role("status")).to_contain_text("needs the kernel")
    assert is_within(viewer.get_by_role("status"), viewer.locator(".pane.graph"))

    search = viewer.get_by_role("searchbox")
    search.fill("net.2.1")
    expect(viewer.locator(".node.found")).to_contain_text(["net.2 (Sequential)"])
    search.fill("TANH")
    press(viewer, "Enter")
    expect(viewer.locator(".tally")).to_have_text("2 of 4")
    expect(viewer.locator(".node.sought")).to_contain_text("net.1")
    search.fill("loss")
    assert is_within(viewer.locator(".node.sought"), viewer.locator(".canvas"))

    viewer.get_by_text("Full window").click()
    assert viewer.bounding_box() == {"x": 0, "y": 0, "width": 560, "height": 900}
    press(viewer, "Escape", "Escape")
    expect(viewer.locator(".node.found")).to_have_count(0)
    assert viewer.bounding_box()["width"] < 560


STAND_IN_KERNEL = """<script>
window.own = {comm_live: true};
const widget_manager = {kernel: {status: "busy"}, get_model: async () => own};
const model = {get: () => 0, on() {}, set() {}, save_changes() {}, send() {}, widget_manager};
window.inplaceMagicLinks = new Map([["link", model]]);
</script>"""


def test_a_busy_kernel_is_waited_for_until_it_is_gone(watched, shown):
    report = watched(cells.DEEP).trace._report
    viewer = shown(STAND_IN_KERNEL + output(report, draw(report, DrawingLimits(8)), "link"))
    viewer.page.clock.install()
    viewer.locator(".node.folded").first.click()
    viewer.page.clock.fast_forward("10:00")
    expect(viewer.get_by_role("status")).to_contain_text("The kernel is busy")
    viewer.page.evaluate("own.comm_live = false")
    expect(viewer.get_by_role("status")).to_contain_text("Run the cell again")


@pytest.mark.parametrize("order", [1, -1])
def test_an_output_of_release_635dfb7_steps_beside_a_new_one(watched, shown, order):
    old = (Path(__file__).parent / "output_635dfb7.html").read_text(encoding="utf-8")
    new = watched(WRITES).trace._repr_mimebundle_()["text/html"]
    viewers = shown("".join([old, new][::order]))
    expect(viewers).to_have_count(2)
    old, new = viewers.all()[::order]
    old.get_by_label("First step").click()
    press(old, "ArrowRight")
    new.get_by_label("Last step").click()
    press(new, "ArrowLeft")
    expect(old.locator(".line.current")).to_contain_text("y = x.exp()")
    at_step(new, 4)


def into_backward(watched, shown, cell, without=None):
    viewer = shown(checked_backward(watched(cell).trace, cell, without).to_html())
    viewer.get_by_text("Step through backward").click()
    return viewer


def test_the_gradient_travels_up_the_graph_to_the_leaf(watched, shown):
    viewer = into_backward(watched, shown, cells.CLEAN)
    at_node(viewer, 1)
    expect(viewer.locator(".amount")).to_have_text(["[1, 1, 1]", "starts with 1"])
    press(viewer, "ArrowRight", "ArrowRight")
    expect(viewer.locator(".line.made")).to_contain_text("y = x * x")
    expect(viewer.locator(".node.current")).to_contain_text("MulBackward0")
    expect(viewer.locator(".amount.now")).to_have_text("[1, 2, 3] + [1, 2, 3]")
    expect(viewer.locator(".flow .carried")).to_have_count(4)
    expect(viewer.locator(".run tr", has_text="saved")).to_contain_text(["version 0, still 0"] * 2)
    viewer.locator(".node.leaf").click()
    expect(viewer.locator(".amount.now")).to_have_text(".grad [3, 5, 7]")
    expect(viewer.locator(".run .note").first).to_contain_text("the sum of 3 gradients")
    viewer.locator(".line", has_text="z = y + x").click()
    at_node(viewer, 2)
    press(viewer, "Escape")
    expect(viewer.locator(".counter")).to_have_text("step 5 of 5")
    expect(viewer.locator(".flow .carried")).to_have_count(0)
    expect(viewer.locator(".changes")).to_be_visible()


def test_a_loud_pass_stops_at_the_node_that_raised(watched, shown):
    viewer = into_backward(watched, shown, cells.LOUD)
    press(viewer, "g")
    viewer.locator(".mark", has_text="needed").click()
    expect(viewer.locator(".counter")).to_contain_text("node 3 of 3")
    expect(viewer.locator(".node.raised")).to_contain_text("ExpBackward0")
    expect(viewer.locator(".run .wrong")).to_contain_text("version 0, now 1")
    expect(viewer.locator(".node.leaf")).not_to_have_class(re.compile("reached"))


def test_a_silent_pass_shows_the_right_gradient_and_what_is_tainted(watched, shown):
    viewer = into_backward(watched, shown, cells.SILENT, cells.SILENT_WRITE)
    press(viewer, "f")
    expect(viewer.locator(".amount.now")).to_have_text("[6, 10, 14], not [4, 8, 12]")
    expect(viewer.locator(".right .numbers > *")).to_have_text(["4", "8", "12"])
    press(viewer, "End")
    expect(viewer.locator(".node.tainted")).to_contain_text(["leaf", "MulBackward0"])
    pane = viewer.locator(".canvas").bounding_box()
    for label in (each.bounding_box() for each in viewer.locator(".amount").all()):
        assert pane["x"] <= label["x"] <= pane["x"] + pane["width"] - label["width"]


def test_five_lines_with_a_long_loop_stay_small_and_step(watched, shown):
    bundle = watched("""
        größe = torch.randn(3, requires_grad=True)
        for turn in range(100):
            loss = ((größe * 2 - 1) ** 2).mean()
            loss.backward()
            größe.data -= 0.01 * größe.grad
    """).trace._repr_mimebundle_()
    assert len(json.dumps(bundle)) < 150_000
    viewer = shown(bundle["text/html"])
    viewer.get_by_label("First step").click()
    press(viewer, "g", "End", "PageDown")
    expect(viewer.locator(".run tr").last).to_contain_text("größe.grad")
    expect(viewer.locator(".run .note").last).to_have_text("added to what was there")
    press(viewer, "Home")
    expect(viewer.locator(".gradients .where")).to_contain_text("line 4 made in iteration 2")


def test_odd_gradients_stand_out(watched, shown):
    viewer = into_backward(watched, shown, cells.ODD)
    flags = set()
    for _ in range(7):
        flags |= set(viewer.locator(".figure .tag").all_inner_texts())
        press(viewer, "ArrowRight")
    assert flags == {"NaN", "infinite", "all zeros"}


def test_a_folded_module_shows_its_totals_and_is_stepped_over(shell, watched, shown):
    viewer = shown(folded_page(checked_backward(watched(cells.DEEP).trace, cells.DEEP)))
    viewer.press("g")
    press(viewer, "ArrowDown", "ArrowDown")
    expect(viewer.locator(".node.current")).to_contain_text("net.2 (Sequential)")
    norm = sum(p.grad.square().sum() for p in shell.user_ns["net"][2].parameters()).sqrt()
    expect(viewer.locator(".totals tr").last).to_contain_text(
        re.compile(f"4 leaves.*norm {norm:.4g}")
    )


def test_an_edit_of_several_lines_is_shown_as_code(watched, shown):
    trace = watched(
        """
        w = torch.ones(2, requires_grad=True)
        for step in range(2):
            (w * w).sum().backward()
            w = w - 0.1 * w.grad
        """
    ).trace
    lines = ["with torch.no_grad():", "    w -= 0.1 * w.grad", "    w.grad = None"]
    block = shown(trace.to_html()).locator(".block .source")
    expect(block).to_have_count(3)
    assert block.all_text_contents() == lines
    assert "".join(f"\n{' ' * 15}{line}" for line in lines) in str(trace)


def test_several_edits_are_a_list(watched, shown):
    cell = "x = torch.ones(2, requires_grad=True)\ny, z = x.exp(), x.tanh()\ny += 1\nz[0] = 0\n"
    trace = watched(cell + "(y + z).sum().backward()").trace
    items = shown(trace.to_html()).locator(".changes").first.locator("li")
    expect(items).to_have_count(2)
    expect(items.filter(has_text="Compute it out of place")).to_contain_text("y = y + 1")


def test_a_repair_that_changes_a_result_is_not_green(watched, shown):
    cell = "x = torch.ones(2, requires_grad=True)\ny = x.tanh()\ny.data *= 2\ny.sum().backward()"
    fixes = shown(watched(cell, "--view none --fix").trace.to_html()).locator(".fix")
    expect(fixes.first.locator(".tag.verified")).to_have_text("✓ verified")
    expect(fixes.nth(1).locator(".tag")).to_have_text("runs clean, and changes…")
    expect(fixes.nth(1).locator(".differences")).to_contain_text("The gradients differ.")
