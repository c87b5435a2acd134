"""A hook or a custom backward reads a tensor that was written after its node was made."""

import pytest

from ..conftest import dedent

HOOKED = """
    from functools import partial
    x, mask, log = torch.tensor([1.0, 2.0], requires_grad=True), torch.ones(2), []
    box = {{"mask": mask}}
    def masked(m, g):
        return g * m
    def current():
        return mask
    y = x * x
    y.register_hook({hook})
    mask.fill_(3)
    y.sum().backward()"""
FUNCTION = """
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, t, factor, layer):
            {keep}
            return t * factor
        @staticmethod
        def backward(ctx, g):
            return g * {read}, None, None
    x, scale = torch.tensor([1.0, 2.0], requires_grad=True), torch.full((2,), 2.0)
    y = Scale.apply(x * x, scale, nn.Module())
    scale.mul_(3)
    y.sum().backward()"""
CAPTURING = [
    "lambda g: g * mask",
    "lambda g, m=mask: g * m",
    "lambda g: g * box['mask']",
    "lambda g: g.clone().mul_(mask)",
    "partial(masked, mask)",
]
KEEPING = [
    ("ctx.factor = factor", "ctx.factor"),
    ("ctx.all = {'factor': factor}", "ctx.all['factor']"),
    ("layer.factor = factor; ctx.layer = layer", "ctx.layer.factor"),
    ("pass", "scale"),
]
CELLS = [
    *((HOOKED.format(hook=hook), [2, 4]) for hook in CAPTURING),
    *((FUNCTION.format(keep=keep, read=read), [4, 8]) for keep, read in KEEPING),
]
each_cell = pytest.mark.parametrize(
    ("cell", "right"), CELLS, ids=[*CAPTURING, *(read for _, read in KEEPING)]
)


@each_cell
def test_it_is_measured_and_the_card_gives_no_wrong_edit(watched, cell, right):
    (finding,) = watched(cell).alarms
    assert (finding.kind, finding.severity) == ("silent-overwrite", "error")
    assert finding.write.lineno == len(dedent(cell).splitlines())
    assert finding.off_by == {"x": pytest.approx(2)}
    if finding.proposal:
        cured = watched(finding.proposal.cell)
        assert cured.alarms == [] and cured.ns["x"].grad.tolist() == right


@pytest.mark.parametrize(("cell", "right"), [CELLS[1], CELLS[4], CELLS[7], CELLS[8]])
def test_fix_verifies_an_edit_against_the_values_that_were_captured(watched, cell, right):
    (finding,) = watched(cell, "--view none --fix").alarms
    fix = next(fix for fix in finding.fixes if fix.verified)
    assert watched(fix.cell).ns["x"].grad.tolist() == right


def test_a_read_that_nothing_foretold_is_a_warning(watched):
    (finding,) = watched(HOOKED.format(hook="lambda g: g * current()")).alarms
    assert (finding.severity, finding.off_by) == ("warning", {"x": None})
    assert finding.write.lineno == 11 and "may be wrong" in finding.headline


@pytest.mark.parametrize(
    ("result", "said"), [("(into[0] * scale,)", ["warning"]), ("log.append(out[0] * scale)", [])]
)
def test_a_modules_hook_is_judged_by_what_it_returns(watched, result, said):
    run = watched(f"""
        layer, scale, log = nn.Linear(2, 2), torch.ones(2), []
        layer.register_full_backward_hook(lambda _, into, out: {result})
        loss = layer(torch.ones(2, requires_grad=True)).sum()
        scale.mul_(2)
        loss.backward()""")
    assert [finding.severity for finding in run.alarms] == said and run.trace.gaps == []


@pytest.mark.parametrize(
    "hook",
    [
        "lambda g: log.append((g * mask).norm().item())",
        "lambda g: log.append(current().sum())",
        "lambda g: g * torch.ones_like(mask)",
        "lambda g: g * (mask > 0)",
        "lambda g: g if log == [] else g * mask",
        "lambda g: [mask.add_(g), None][1]",
    ],
)
def test_a_read_that_alters_no_gradient_is_no_alarm(watched, hook):
    run = watched(HOOKED.format(hook=hook))
    assert run.alarms == [] and run.ns["x"].grad.tolist() == [2, 4]


def test_the_users_code_runs_once(watched):
    run = watched(HOOKED.format(hook="lambda g: log.append(1) or g * mask"))
    assert run.ns["log"] == [1] and len(run.alarms) == 1
