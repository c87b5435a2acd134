"""The drawing, its size, and users' text in it."""

import json
import re
import sys
from unittest import mock
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.workloads import WORKLOADS
from inplace_magic import watch
from inplace_magic.model import Region, TensorState
from inplace_magic.naming import Naming
from inplace_magic.view import layout, numbers
from inplace_magic.view.dot import build_dot
from inplace_magic.view.drawing import DrawingLimits, draw
from inplace_magic.view.folding import fold
from inplace_magic.view.rows import Rows, strip

VIEW_WRITE = """
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x.exp()
v = y[1:]
v += 1
y.sum().backward()
"""


def shapes(svg):
    """Each node's and edge's classes and text, by id."""
    groups = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}g")
    return {
        group.get("id"): (group.get("class").split(), " ".join("".join(group.itertext()).split()))
        for group in groups
        if group.get("class").split()[0] in ("node", "edge")
    }


def having(svg, *classes):
    return [text for found, text in shapes(svg).values() if set(classes) <= set(found)]


def reaches(svg, start, goal):
    drawn = shapes(svg)
    edges = [key[1:].split("-") for key in drawn if re.fullmatch(r"e\d+-\d+", key)]
    seen = {key[1:] for key, (_, text) in drawn.items() if key[0] == "n" and start in text}
    for _ in edges:
        seen |= {target for source, target in edges if source in seen}
    return any(goal in drawn[f"n{node}"][1] for node in seen)


def test_a_write_through_a_view_reaches_its_base_and_the_loss(watched):
    svg = watched(VIEW_WRITE).trace.to_svg()
    assert having(svg, "inplace") == ["v += … y · v1 · CopySlices = [2.718, 8.389, 21.09] · line 5"]
    assert len(having(svg, "edge", "stale")) == 1
    assert reaches(svg, "SliceBackward0", "SumBackward0")


@pytest.mark.parametrize("needs_grad", [True, False])
def test_an_update_of_an_element_is_one_node_on_the_way_to_the_loss(watched, needs_grad):
    trace = watched(f"""
        w = torch.ones(3, requires_grad={needs_grad})
        for epoch in range(7):
            p = w * 2
            if epoch == 6: p[0] *= 0.5
            loss = p.sum()
    """).trace
    drawing = draw(trace._report, DrawingLimits(max_nodes=40))
    (write,) = [text for text in having(drawing.svg, "node") if "line 5" in text]
    assert write.startswith("p[…] *= … p") and reaches(drawing.svg, "*=", "loss")
    assert "constraint=false" not in build_dot(drawing.picture) or not needs_grad


def test_an_update_of_an_element_is_one_node_past_the_detail_limit():
    w = torch.ones(3, requires_grad=True)
    with watch(max_steps=6) as trace:
        for epoch in range(7):
            p = w * 2
            if epoch == 6:
                p[0] *= 0.5
    assert len(having(trace.to_svg(), "inplace")) == 1 and "Select" not in trace.to_svg()


def test_each_click_on_a_repeated_op_splits_off_one_iteration(watched):
    report = watched("""
        w = torch.ones(3, requires_grad=True)
        for epoch in range(7):
            p = w * 2
            if epoch == 6: p[0] *= 0.5
            loss = p.sum()
    """).trace._report
    opened = frozenset()
    for left in (7, 6, 5):
        picture = fold(report, 40, opened)
        boxes = [box for box in picture.boxes if box.nodes[0].variable == "loss"]
        assert [box.repeats for box in boxes] == [1] * (7 - left) + [left]
        opened |= {boxes[-1].opens}


@pytest.mark.parametrize("start", ["torch.ones(6)", "torch.ones(6, requires_grad=True) * 1"])
@pytest.mark.parametrize("separator", ["\n", "; "])
def test_a_write_is_labelled_with_the_name_and_shape_that_it_went_through(
    watched, start, separator
):
    statements = ["b = a.view(2, 3)", "a = a + 1", "d = b.data", "d.mul_(2)", "b.add_(1)"]
    svg = watched(f"a = {start}\n{separator.join(statements)}").trace.to_svg()
    (label,) = [text for text in having(svg, "inplace") if "add_" in text]
    assert label.startswith("b.add_() b · v1") and "[2, 3]" in label


def test_a_box_shows_its_values_only_if_it_has_but_one_set_of_them(watched):
    start = "x, w = torch.tensor([1.0, 2.0]), torch.tensor(3.0, requires_grad=True)\n"
    turn = "loss = (w * x).sum(); loss.backward(); w.data -= w.grad\n"
    once = " ".join(having(watched(start + turn).trace.to_svg(), "node"))
    assert set(re.findall(r"= ([^…]+?) · line", once)) == {"[1, 2]", "3", "[3, 6]", "9", "0"}
    for more in (turn * 2, f"for _ in range(20): {turn}", "w.data += 1\n" + turn):
        (leaf,) = having(watched(start + more).trace.to_svg(), "leaf")
        assert "scalar" in leaf


@pytest.mark.parametrize(
    ("line", "name", "member"),
    [
        ("y.detach_()", "y", "grad_fn"),
        ("kept[0].detach_()", "kept[0]", "grad_fn"),
        ("z.requires_grad_()", "z", "requires_grad"),
        ("z.requires_grad = True", "z", "requires_grad"),
        ("layer.requires_grad_(False)", "layer.weight", "requires_grad"),
        ("z.share_memory_()", "z", "address"),
        ("layer.share_memory()", "layer.weight", "address"),
        ("z.set_(torch.zeros(4))", "z", "address"),
        ("z.set_(z.untyped_storage(), 1, (2,))", "z", "address"),
    ],
)
def test_a_change_to_what_a_tensor_is_has_its_row(watched, line, name, member):
    run = watched(f"""
        layer, z = nn.Linear(2, 2), torch.ones(3)
        y, kept = layer.bias * 2, [layer.bias * 3]
        {line}
    """)
    change = run.changes(4)[name]
    assert getattr(change.before, member) != getattr(change.after, member)
    titles = [text.split()[0] for text in having(run.trace.to_svg(), "inplace")]
    assert titles == ["z.set_()"] * ("set_" in line)


@given(st.floats(), st.floats())
def test_values_that_differ_never_read_the_same(one, other):
    if numbers.differs(one, other):
        assert numbers.beside(one, other) != numbers.beside(other, one)


def test_unrecorded_writes_are_drawn_dashed(watched):
    trace = watched("x = torch.ones(3)\nv = x[:2]\nv += 1\ny = x * 2").trace
    assert len(having(trace.to_svg(), "inplace", "unrecorded")) == 1
    assert reaches(trace.to_svg(), "v +=", "y · v0") and "dashed" in trace.to_dot()


def test_resnet_shows_every_in_place_op(shell, watched):
    workload = WORKLOADS["resnet"]
    shell.run_cell(workload.setup)
    trace = watched(workload.cell).trace
    in_place = having(trace.to_svg(), "inplace")
    assert sum("ReluBackward0" in text for text in in_place) == 17
    assert sum("out +=" in text for text in in_place) == 8
    assert trace.findings == []
    assert {step.iterations for step in trace.steps} == {(1,)}  # whole iterations only
    assert trace.gaps == [mock.ANY] and "Raise max_steps" in trace.gaps[0]
    assert max(len(Rows().of(step.changes)) for step in trace.steps) <= 10


def test_a_five_line_cell_is_small_and_self_contained(watched):
    output = watched(VIEW_WRITE).trace._repr_mimebundle_()
    assert len(json.dumps(output)) < 150_000
    assert '<img alt="The autograd graph"' in output["text/html"]
    assert not re.search(r"https?://|@import", output["text/html"])


def test_a_long_loop_is_folded(watched):
    trace = watched("""
        cell, h = nn.RNNCell(8, 8), torch.zeros(4, 8)
        for x in torch.randn(1000, 4, 8):
            h = cell(x, h)
        h.sum().backward()
    """).trace
    assert "× 1,000" in trace.to_svg() and len(having(trace.to_svg(), "node")) < 20
    assert len(trace.to_html()) < 1_000_000
    opened = draw(trace._report, DrawingLimits(), frozenset({"loop:0"}))
    assert "× 999" in opened.svg


def test_a_deep_model_is_grouped_by_module_and_opens(watched):
    trace = watched("""
        net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 12)
        net.layers[3].dropout1.inplace = True
        net(torch.randn(2, 5, 8)).sum().backward()
    """).trace
    assert len(trace.to_html()) < 1_000_000 and len(having(trace.to_svg(), "node")) <= 150
    small = DrawingLimits(max_nodes=40)
    folded = having(draw(trace._report, small).svg, "folded")
    assert len(folded) == 12 and [" 1 write" in text for text in folded].count(True) == 1
    opened = draw(trace._report, small, frozenset({"module:net.layers.3"})).svg
    assert "net.layers.3.dropout1" in opened and "net.layers.4.dropout1" not in opened


def test_long_straight_code_keeps_its_finding_in_view(watched):
    body = ["h = (h * w).tanh()"] * 400
    body[200] += "; h += 1"
    trace = watched("\n".join(["w = torch.ones(2, requires_grad=True); h = w * 1", *body])).trace
    assert len(having(trace.to_svg(), "node")) < 150 and having(trace.to_svg(), "faulty")


def test_users_text_stays_text(watched):
    run = watched(r"""
        key = '</script><b a="1">&amp;\\N\x01`{é}'
        d = {key: torch.ones(2, requires_grad=True) * 2}  # <!-- </script><img src=x>
        d[key] += 1
    """)
    name = f"d[{run.ns['key']!r}]"
    assert any(name in text for text in having(run.trace.to_svg(), "node"))
    for page in (run.trace.to_html(), run.trace._repr_mimebundle_()["text/html"]):
        assert page.count("</script>") == 1 and "<!--" not in page and "<b a=" not in page


def test_json_is_strict(watched):
    trace = watched("x = torch.tensor([float('nan'), float('inf')])\nc = torch.tensor([1j])").trace
    content = json.loads(trace.to_json(), parse_constant=pytest.fail)
    assert content["format_version"] == 1
    assert content["steps"][0]["changes"][0]["after"]["values"] == ["nan", "inf"]


def test_without_dot_the_bundled_graphviz_draws(watched, monkeypatch):
    monkeypatch.setattr(layout.shutil, "which", lambda name: None)
    assert len(having(watched(VIEW_WRITE).trace.to_svg(), "inplace")) == 1


def test_without_any_graphviz_the_rest_is_shown(watched, monkeypatch):
    monkeypatch.setattr(layout.shutil, "which", lambda name: None)
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    trace = watched(VIEW_WRITE).trace
    assert "apt install graphviz" in trace.to_html() and "overwrote" in trace.to_html()
    with pytest.raises(RuntimeError, match="Graphviz"):
        trace.to_svg()


def test_layout_has_a_time_limit():
    with pytest.raises(layout.LayoutError, match="layout_seconds"):
        layout.to_svg("digraph { a -> b }", 1e-6, Naming())


def test_the_widget_step_stays_in_range(watched):
    widget = watched(VIEW_WRITE).trace.widget
    assert widget.step == 3
    widget.step = 99
    assert widget.step == 4
    widget.step = -2
    assert widget.step == 3


@given(st.integers(0, 3), st.integers(1, 3), st.integers(0, 5), st.booleans())
def test_the_strip_marks_the_elements_that_a_view_covers(start, step, column, whole_rows):
    base = torch.arange(24).view(4, 6)
    view = base[start::step] if whole_rows else base[start::step, column]
    region = Region(view.storage_offset(), tuple(view.shape), view.stride(), 8)
    state = TensorState(0, 0, 0, True, False, None, None, "", "", None, 1, 24 * 8, region)
    covered = [index for index, cell in enumerate(strip(state, None)) if cell == "o"]
    assert covered == view.flatten().tolist()
