"""What is written on the edges as the gradient goes up them."""

from .browser import expect
from .test_real_models import PADDING

X = "x = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)\n"


def stepped_to(watched, shown, cell, name):
    trace = watched(f"{X}{cell}loss.backward()").trace
    viewer = shown(trace.to_html())
    viewer.press("g")
    for _ in range([run.name for run in trace.steps[-1].backward].index(name)):
        viewer.press("ArrowRight")
    return viewer


def test_the_gradients_of_two_pieces_are_not_a_sum(watched, shown):
    viewer = stepped_to(watched, shown, "a, b = x.chunk(2)\nloss = (a * b).sum()\n", "MulBackward0")
    expect(viewer.locator(".amount.now")).to_have_text("a: [3, 4]; b: [1, 2]")


def test_an_edge_that_holds_views_shows_each_ones_gradient_in_turn(watched, shown):
    cell = f"loss = (x * 2).view(2, 2).t().prod()\n{PADDING}"
    viewer = stepped_to(watched, shown, cell, "ProdBackward0")
    for values in ("192, 64, 96, 48", "192, 96, 64, 48", "192, 96, 64, 48"):
        expect(viewer.locator(".amount.now")).to_have_text(f"[{values}]")
        expect(viewer.locator(".carried.now")).to_have_count(1)
        viewer.press("ArrowRight")
    expect(viewer.locator(".amount.now")).to_have_text("[384, 192, 128, 96]")
