"""A large model's graph can be read, searched and stepped through."""

import pytest

from inplace_magic.view.drawing import DrawingLimits, draw
from inplace_magic.view.folding import fold
from inplace_magic.view.payload import payload

from .test_drawing import VIEW_WRITE, having

MODEL = """
from functools import partial
from torch.utils.checkpoint import checkpoint
layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
net = nn.Sequential(nn.TransformerEncoder(layer, 6), nn.Linear(8, 1), nn.Flatten(0))
batch = {"x": torch.randn(2, 3, 8)}
"""
# As in a trainer, the loop is not the user's.
ROUNDS = "_ = list(map(torch.Tensor.backward, map(torch.sum, map(net, [batch['x']] * {}))))"
VIEWS = """
x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
y = x * 2
named = y.view(4)
written = x * 3
written.t()[0].mul_(2)
z = (y * 5).t().unsqueeze(0).expand(2, 2, 2).exp2()
loss = z.sum() + named.sum() + written.sum()
"""
PADDING = "loss = loss" + ".neg()" * 20 + "\n"


def picture_of(trace, opened=()):
    return fold(trace._report, DrawingLimits.max_nodes, frozenset(opened))


def titles(picture):
    return [box.title for box in picture.boxes if box.title]


def found_by(trace, name):
    """The labels of the boxes that a search for a name marks."""
    drawing = draw(trace._report, DrawingLimits())
    boxes = payload(trace._report, drawing)["graph"]["boxes"]
    found = [box for box in drawing.picture.boxes if name in boxes[box.id]["names"]]
    return [box.title or box.nodes[0].variable or box.nodes[0].name for box in found]


def test_views_go_into_their_edge_unless_named_or_written_through(watched):
    def drawn(cell):
        picture = picture_of(watched(cell).trace)
        return picture, {box.nodes[0].name.removesuffix("Backward0"): box for box in picture.boxes}

    assert {"Unsqueeze", "Expand"} <= drawn(VIEWS)[1].keys()
    picture, boxes = drawn(VIEWS + PADDING)
    assert not {"T", "Unsqueeze", "Expand"} & boxes.keys() and {"View", "Select"} <= boxes.keys()
    (source,) = [source for source, target in picture.edges if target == boxes["Exp2"].id]
    assert picture.box_of[source].nodes[0].name == "MulBackward0"


def test_the_gradient_goes_up_a_joined_edge_at_each_of_its_views(watched):
    report = watched(f"{VIEWS}{PADDING}loss.backward()").trace._report
    drawing = draw(report, DrawingLimits())
    data = payload(report, drawing)
    (shown,), (route,) = data["passes"].values(), data["graph"]["routes"].values()
    edges = {}
    for run, home in zip(shown["runs"], route["homes"], strict=True):
        for entry in run["entries"]:
            if entry.get("to") in route["targets"]:
                edges[run["name"]] = route["targets"][entry["to"]], home
    joined = {edges[f"{op}Backward0"] for op in ("Exp2", "Expand", "Unsqueeze")}
    assert len(joined) == 1 and joined <= drawing.picture.edges.keys()


@pytest.mark.parametrize("rounds", [1, 3, 70])
def test_a_loop_inside_one_statement_opens_as_the_models_layers(shell, watched, rounds):
    shell.run_cell(MODEL.replace(", 6)", ", 3)") if rounds > 3 else MODEL)
    trace = watched(ROUNDS.format(rounds)).trace
    picture = picture_of(trace)
    assert len(picture.boxes) <= 70 and all(picture.edges.values())
    assert {box.repeats for box in picture.boxes} == {rounds}
    assert len(titles(picture)) == len(set(titles(picture))) > 1


def test_what_a_checkpoint_recomputes_stays_in_its_module(shell, watched):
    shell.run_cell(f"""{MODEL.replace(", 6)", ", 12)")}
for each in net[0].layers:
    each.forward = partial(checkpoint, each.forward, use_reentrant=True)
    each.register_forward_pre_hook(lambda _, args, kwargs: (args, {{}}), with_kwargs=True)
batch["x"].requires_grad_()""")
    picture = picture_of(watched("net(batch['x']).sum().backward()").trace)
    assert titles(picture) == [f"net.0.layers.{n} (TransformerEncoderLayer)" for n in range(12)]
    assert len(picture.edges) == len(picture.boxes) - 1


def test_with_a_fault_its_module_is_open_and_the_others_are_folded(shell, watched):
    shell.run_cell(f"{MODEL}net[0].layers[2].dropout.inplace = True")
    trace = watched("net(batch['x']).sum().backward()").trace
    others = [f"net.0.layers.{n} (TransformerEncoderLayer)" for n in (0, 1, 3, 4, 5)]
    assert titles(picture_of(trace)) == others and having(trace.to_svg(), "faulty")
    assert others[0] not in titles(picture_of(trace, ["module:net.0.layers.0"]))


def test_search_finds_ops_and_parameters_in_folded_boxes(shell, watched):
    shell.run_cell(MODEL.replace(", 6)", ", 12)"))
    trace = watched("net(batch['x']).sum().backward()").trace
    layers = titles(picture_of(trace))
    assert found_by(trace, "ReluBackward0") == layers and len(layers) == 12
    assert found_by(trace, "net.0.layers.3.linear1.weight") == [layers[3]]
    assert found_by(trace, "batch['x']") == [layers[0]]


def test_search_finds_an_op_that_is_in_an_edge(watched):
    assert found_by(watched(VIEWS + PADDING).trace, "ExpandBackward0") == ["z"]


def test_search_finds_inputs_and_second_names(shell, watched):
    shell.run_cell("""data, batch = torch.ones(2), {"x": torch.ones(2).long()}
w = torch.ones(2, requires_grad=True); weight = w; earlier = w * 2""")
    trace = watched("""
        def f(argument): return argument.sin()
        h = w * data
        again = h
        g = batch["x"].float() * earlier
        a, b = f(h + g).chunk(2)
    """).trace
    assert found_by(trace, "data") == found_by(trace, "again") == ["h"]
    assert found_by(trace, "batch['x']") == found_by(trace, "earlier") == ["g"]
    assert found_by(trace, "w") == found_by(trace, "weight") != []
    assert found_by(trace, "argument") == ["SinBackward0"] and found_by(trace, "b") == ["a"]


def test_the_edge_to_a_stale_tensor_is_dotted(watched):
    (edge,) = [line for line in watched(VIEW_WRITE).trace.to_dot().split("\n") if "stale" in line]
    assert "style=dotted" in edge
