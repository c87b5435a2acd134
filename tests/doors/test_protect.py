"""`protect()`: each way to reach the elements is found, no other write is, and nothing is changed."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import inplace_magic
from inplace_magic import protect
from inplace_magic.record.state import protections

IMPORT = "from inplace_magic import protect\n"


@pytest.fixture(autouse=True)
def _none_left_in_force():
    yield
    for protection in list(protections.in_force):
        protection.end()


def written_lines(run):
    assert run.error is None and run.trace.complete
    assert {(f.kind, f.severity) for f in run.trace.findings} <= {("protected-write", "error")}
    return [finding.write and finding.write.source for finding in run.trace.findings]


@pytest.mark.parametrize(
    "write",
    [
        "x += 1",
        "x.add_(0)",
        "other[0] = 1",
        "x.data.mul_(2)",
        "x.data = x + 1",
        "x.detach().view(-1)[3:].zero_()",
        "x.view(torch.uint8)[0, 0] = 1",
        "torch.ones(2, 3, out=x)",
        "torch._foreach_add_([x], 1)",
        "nn.ReLU(inplace=True)(x)",
        "nn.init.normal_(x)",
        "x.numpy()[0, 0] = 9",
        "np.add(x.numpy(), 1, out=x.numpy())",
        "torch.from_numpy(x.numpy()).add_(1)",
        "with torch.inference_mode(): x += 1",
    ],
)
def test_each_way_to_write_is_an_error_with_its_line(shell, watched, write):
    shell.run_cell(IMPORT + "x = torch.rand(2, 3); other = x; protect(x)")
    assert written_lines(watched(f"y = x * 2\n{write}\ny += 1")) == [write]


@pytest.mark.parametrize(
    "line",
    [
        "x = x + 1",
        "x.clone().add_(1)",
        "x.t_()",
        "x.requires_grad_().sum().backward()",
        "x.data = x.data.double()",
        "x[x > 2] = 0",
        "print(x.numpy().sum())",
    ],
)
def test_what_changes_no_element_is_no_finding(watched, line):
    assert written_lines(watched(f"{IMPORT}x = torch.rand(2, 3)\nprotect(x)\n{line}")) == []


PARTS = ["x[0]", "x[:, 1]", "x[1:, ::2]", "x.diagonal()", "x.t()[2:]", "x.view(-1)[5:7]"]
WRITES = [f"{part}.fill_(-1)" for part in PARTS] + [
    "x[row, column] = -1",
    "x[row] = -1",
    "x[mask] = -1",
    "x[:, index] = -1",
    "x.masked_fill_(mask, -1)",
    "x.index_fill_(1, index, -1)",
    "x.index_add_(0, index, torch.ones(2, 4))",
    "x.index_put_((index, index), torch.tensor(-1.0))",
    "x.scatter_(1, index[None], -1.0)",
    "x.put_(index, -torch.ones(2))",
    "x.fill_diagonal_(-1)",
    "x.numpy()[row, column] = -1",
]


@settings(max_examples=150)
@given(st.sampled_from(PARTS), st.sampled_from(WRITES), st.integers(0, 10**6))
def test_a_write_is_found_just_if_it_changes_a_protected_element(part, write, seed):
    generator = torch.Generator().manual_seed(seed)
    index = torch.randint(4, (2,), generator=generator)
    names = {"torch": torch, "x": torch.arange(16.0).view(4, 4), "index": index}
    names |= {"row": int(index[0]), "column": int(index[1])}
    names["mask"] = torch.rand(4, 4, generator=generator) < 0.15
    protected = eval(part, names)
    before = protected.clone()
    with inplace_magic.watch() as trace, protect(protected):
        exec(write, names)
    assert trace.complete
    assert bool(trace.findings) == (not protected.equal(before))


FROZEN = """
    backbone = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).requires_grad_(False)
    head = nn.Linear(2, 1)
    protect(backbone)
"""
TRAIN = """
    opt = torch.optim.AdamW([*backbone.parameters(), *head.parameters()])
    for _ in range(3):
        head(backbone(torch.rand(4, 2))).sum().backward()
        opt.step()
"""


def test_a_frozen_backbone_still_updates_its_statistics_until_the_card_is_followed(watched):
    watched(IMPORT + "\n".join(line.strip() for line in FROZEN.splitlines()))
    finding = watched(TRAIN).finding
    assert "`backbone.1.running_mean`" in finding.headline and finding.count == 3
    assert "Call `.eval()` on `backbone`," in finding.suggestion
    watched("backbone.eval()")
    assert watched(TRAIN).trace.findings == []


@pytest.mark.parametrize("options", ["", "foreach=True", "fused=True"])
@pytest.mark.parametrize("protected", ["net", "opt", "opt.state[net.bias]['exp_avg']"])
def test_an_optimizers_step_is_one_finding(shell, watched, options, protected):
    setup = f"net = nn.Linear(2, 2); opt = torch.optim.Adam(net.parameters(), {options})"
    shell.run_cell(f"{IMPORT}{setup}\nnet(torch.ones(2)).sum().backward(); opt.step()")
    assert (
        written_lines(watched(f"protect({protected})\nopt.step()\nopt.step()"))
        == ["opt.step()"] * 2
    )


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_module_stays_protected_when_it_is_converted(shell, watched, is_watched):
    shell.run_cell(IMPORT + "net = nn.Sequential(nn.BatchNorm1d(2)); protect(net)")
    if is_watched:
        assert written_lines(watched("net.double()")) == []
    else:
        shell.run_cell("net.double()")
    writes = ["net[0].running_var += 1", "net[0].weight.data.zero_()"]
    assert written_lines(watched("\n".join(writes))) == writes


@pytest.mark.parametrize(
    ("line", "is_named"),
    [
        ("net.running_mean = net.running_mean + 1", True),
        ("net.load_state_dict({k: v + 1 for k, v in net.state_dict().items()}, assign=True)", True),
        ("torch.utils.swap_tensors(net.running_var, torch.zeros(2))", False),
    ],
)
def test_other_values_in_the_place_of_a_buffer_count(watched, line, is_named):
    setup = (
        f"{IMPORT}net = nn.BatchNorm1d(2)\nprotect(net)\nnet.running_var = net.running_var.clone()"
    )
    assert written_lines(watched(f"{setup}\n{line}")) == [line if is_named else None]


@pytest.mark.parametrize(
    "holder",
    [
        "[*[torch.ones(1) for _ in range(600)], t, *[0] * 600]",
        "{object(): (t,)}",
        "{t}",
        "(part for part in [t])",
        "{'t': t}.values()",
        "torch.utils.data.DataLoader(torch.utils.data.Subset(torch.utils.data.TensorDataset(t), [0]))",
        "t.numpy()[::-1]",
    ],
)
def test_a_tensor_is_found_in_whatever_holds_it(watched, holder):
    assert written_lines(watched(f"{IMPORT}t = torch.ones(2)\nprotect({holder})\nt += 1")) == [
        "t += 1"
    ]


def test_an_array_is_protected_from_numpy_and_from_torch(shell, watched):
    shell.run_cell(IMPORT + "a = np.zeros((3, 4)); protect(a[::-1, :2])")
    writes = ["a[0, 0] = 1", "torch.from_numpy(a)[1, 1] += 1", "a.fill(3)"]
    assert written_lines(watched("\n".join(["a[0, 3] = 1", *writes]))) == writes


def test_an_array_too_large_to_compare_after_each_line_still_gets_its_line(watched):
    run = watched(
        f"""
        {IMPORT}
        a, other = np.zeros(5 << 20), np.zeros(2)
        protect(a)
        for _ in range(20):
            other += 1
        a[7] = 1
        """
    )
    assert written_lines(run) == ["a[7] = 1"]


def test_a_change_that_no_line_showed_is_found_at_the_end(watched):
    run = watched(f"{IMPORT}a = np.zeros(5 << 20)\nprotect(a)\na.fill(1)\ndone = True")
    assert written_lines(run) == [None] and "Could not tell which line" in run.finding.why


def test_what_an_unwatched_cell_wrote_is_not_put_down_to_the_next(shell, watched):
    shell.run_cell(IMPORT + "a, t = np.zeros(2), torch.zeros(2); protect(a, t); a += 1; t += 1")
    assert written_lines(watched("b = a + 1")) == []


def test_a_block_and_remove_each_end_only_their_own_protection(watched):
    run = watched(
        f"""
        {IMPORT}
        x = torch.ones(2)
        outer = protect(x)
        with protect(x):
            pass
        x += 1
        outer.remove()
        x += 2
        """
    )
    assert written_lines(run) == ["x += 1"]


def augment(image):
    image.mul_(2)
    return image


def test_a_block_watches_itself_and_raises_at_its_end():
    x, steps = torch.ones(2), []
    with pytest.raises(AssertionError, match=r"protected-write.*wrote `x`"), protect(x):
        augment(x)
        steps.append("the rest of the block")
    assert steps and x.tolist() == [2, 2] and protections.in_force == []


def test_a_block_raises_for_no_other_finding():
    x = torch.ones(2, requires_grad=True)
    with protect(x):
        y = x.exp()
        y += 1
    assert [finding.kind for finding in inplace_magic.last_trace().findings] == [
        "saved-overwritten"
    ]


def test_the_blocks_own_error_goes_first_and_carries_the_card():
    x = torch.ones(2)
    with pytest.raises(KeyError) as raised, protect(x):
        augment(x)
        raise KeyError
    assert "protected-write" in raised.value.__notes__[0]


@pytest.mark.parametrize("empty", [[], 3, "text", None, nn.ReLU(), np.array([object()])])
def test_an_argument_with_no_tensor_is_refused_and_protects_nothing(empty):
    with pytest.raises(ValueError, match="`empty` holds no tensor"):
        protect(torch.ones(1), empty)
    assert protections.in_force == []


def test_a_tensor_that_cannot_be_protected_makes_the_trace_incomplete(watched):
    trace = watched(f"{IMPORT}s = torch.eye(2).to_sparse()\nprotect(s)").trace
    assert not trace.complete and "Could not protect `s`" in trace.gaps[0]


def test_a_block_that_could_not_check_says_so():
    sparse = torch.eye(2).to_sparse()
    with pytest.warns(RuntimeWarning, match="Could not protect `sparse`"), protect(sparse):
        sparse.mul_(2)


def test_nothing_is_kept_alive():
    values = [nn.Linear(2, 2), torch.ones(2), np.ones(2)]
    references = [*map(weakref.ref, values), weakref.ref(values[0].weight.untyped_storage())]
    protection = protect(values)
    with inplace_magic.watch():
        values[1].add_(1)
    gc.disable()
    try:
        values.clear()
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()
    assert repr(protection) == "<protect: 4 tensors>"
    with inplace_magic.watch():
        pass
    assert protections.in_force == []


def test_the_card_for_many_layers_names_the_protected_module(shell, watched):
    shell.run_cell(
        "import inplace_magic\n"
        "model = nn.Sequential(nn.BatchNorm1d(2), nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2)))"
    )
    cell = "with inplace_magic.protect(model):\n    model(torch.randn(4, 2))"
    finding = watched(cell).finding
    assert finding.headline.startswith("3 layers of `model`, called from line 3, wrote")
    assert finding.suggestion.startswith("Call `.eval()` on `model`,")
    assert watched("model.eval()\n" + cell).trace.findings == []
