"""The map of memory, against the storages of an unwatched run."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic import watch
from inplace_magic.timeline.memory_map import MAX_STORAGES
from inplace_magic.view.memory_map import memory_payload
from inplace_magic.view.rows import Rows

NAMES = st.sampled_from("abc")
LINES = st.builds(
    str.format,
    st.sampled_from(
        [
            "{0} = {1}",
            "{0} = {1} + 1",
            "{0} = {1}[1:]",
            "{0} = {1}[::2]",
            "{0} = {1}.data",
            "{0} = {1}.detach()",
            "{0} = torch.zeros(4)",
            "{0} += 1",
            "{0}.data.mul_(2)",
            "{0}[:1] = 7",
            "{0}.data = {1}.clone()",
            "{0}, {1} = {1}, {0}",
        ]
    ),
    NAMES,
    NAMES,
)
START = "a, b, c = torch.arange(4.0), torch.ones(4), torch.zeros(4)"


def payload_of(trace):
    return memory_payload(trace._report.recording, Rows().letter)


def rows_at(trace, step=-1):
    memory = payload_of(trace)
    return [memory["rows"][index] for index in memory["steps"][step]]


def names_at(trace, step=-1):
    """The names on each row."""
    rows = rows_at(trace, step)
    return [{name for name, *_ in row.get("names") or row["holders"]} for row in rows]


def writes_to(trace, name):
    """The line and the label of each write to the row that has this name at the end."""
    row = rows_at(trace)[[name in names for names in names_at(trace)].index(True)]
    writes = dict(map(tuple, payload_of(trace)["writes"])).get(row["key"], [])
    return [(trace.steps[step].location.lineno, label) for step, label in writes]


def as_torch_has_it(variables):
    storages = {}
    for name in "abc":
        tensor = variables[name]
        length = tensor.untyped_storage().nbytes() // 4
        places = torch.arange(length).as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )
        cells = "".join("o" if place in places else "." for place in range(length))
        values = [f"{value:g}" for value in tensor.tolist()]
        pointer = name, tensor._version, cells, "." not in cells, tuple(values)
        storages.setdefault(tensor.untyped_storage()._cdata, set()).add(pointer)
    return set(map(frozenset, storages.values()))


def as_shown(rows):
    def values(row, cells):
        return tuple(row["values"][at] for at, cell in enumerate(cells) if cell == "o")

    return {
        frozenset(
            (name, version, cells, is_whole, values(row, cells))
            for name, _, _, version, cells, is_whole in row["names"]
        )
        for row in rows
    }


@given(st.lists(LINES, max_size=8))
def test_each_step_has_the_storages_that_torch_has(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("map") / "program.py"
    path.write_text("\n".join([START, *lines]))
    with watch() as trace:
        exec(compile(path.read_text(), str(path), "exec"), {"torch": torch})
    variables = {"torch": torch}
    for number, line in enumerate([START, *lines]):
        exec(line, variables)
        assert as_shown(rows_at(trace, number)) == as_torch_has_it(variables)


def test_a_storage_has_its_own_address_and_not_that_of_a_view(watched):
    run = watched("v = torch.zeros(4)[2:]")
    (row,) = rows_at(run.trace)
    assert row["address"] == hex(run.ns["v"].untyped_storage().data_ptr())


def test_inputs_are_there_from_the_start_with_all_their_names(shell, watched):
    shell.run_cell("x, y, z, idle = torch.ones(4, 2).clone(), *map(torch.ones, (1, 2, 3))")
    shell.run_cell("kept = {'row': x[0]}")
    trace = watched("n = 1\nz = x + y").trace
    assert names_at(trace, 0) == [{"x", "kept['row']"}, {"y"}]


def test_a_functions_names_last_as_long_as_its_call(watched):
    trace = watched("def bump(t):\n    u = t + 1\n    t += 1\nx = torch.ones(1)\nbump(x)").trace
    assert names_at(trace, -2) == [{"x", "t"}, {"u"}] and names_at(trace) == [{"x"}]
    assert writes_to(trace, "x") == [(4, "t += …")]


def test_the_map_is_true_after_steps_that_were_not_kept(shell, watched):
    shell.run_line_magic("config", "AutogradWatch.max_steps = 6")
    run = watched("x = y = torch.zeros(1)\nfor n in range(50):\n    x += 1\ndone = True")
    (row,) = rows_at(run.trace)
    assert (row["version"], row["values"]) == (50, ["50"])
    assert not payload_of(run.trace)["hasAllSteps"]


def test_each_write_is_listed_with_the_name_that_it_went_through(watched):
    trace = watched("""
        x = torch.ones(4)
        v, array = x[1:], x.numpy()
        v += 1; x.mul_(2)
        x[0] *= 3
        x.data.zero_()
        other = x + 1; other += 1
        array += 1
    """).trace
    labels = "v += …", "x.mul_()", "x[…] *= …", "x.data.zero_()", "array += 1"
    assert writes_to(trace, "x") == list(zip((4, 4, 5, 6, 8), labels, strict=True))


def test_models_optimizers_and_long_lists_are_one_row_each(watched):
    trace = watched("""
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        adam = torch.optim.Adam(net.parameters())
        batches = [torch.ones(2) for _ in range(20)]
        for layer in net: pass
        for _ in range(2):
            net(batches[0]).sum().backward()
            adam.step()
        net[0].bias.data.zero_()
    """).trace
    assert names_at(trace) == [{"adam"}, {"batches"}, {"net"}]
    steps = [write for write in writes_to(trace, "net") if write[0] > 7]
    assert steps == [(8, "adam.step()")] * 2 + [(9, "net.0.bias.data.zero_()")]


def test_a_line_that_writes_a_whole_model_is_listed_once(watched):
    trace = watched("""
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        [weight.data.zero_() for weight in net.parameters()]
    """).trace
    assert len([label for line, label in writes_to(trace, "net") if line == 3]) == 1


def test_a_full_map_says_so(watched):
    trace = watched("\n".join(f"t{n} = torch.ones(1)" for n in range(MAX_STORAGES + 1))).trace
    assert payload_of(trace)["partial"] == [MAX_STORAGES]
    assert {f"t{MAX_STORAGES}"} in names_at(trace) and {"t0"} not in names_at(trace)


def test_the_map_adds_little_to_a_page(watched):
    trace = watched("x = torch.ones(3)\ny = x[1:]\ny += 1\nx = x + 1\nz = x * 2").trace
    assert len(json.dumps(payload_of(trace))) < len(trace.to_html()) / 50


@pytest.mark.parametrize(
    "layers",
    [
        "[nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)]",
        "nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))",
        "[{'weight': torch.ones(2)}, {'weight': torch.ones(2)}]",
    ],
)
@pytest.mark.parametrize("is_earlier", [True, False])
def test_a_loop_over_layers_does_nothing_to_their_weights(shell, watched, layers, is_earlier):
    making = f"layers = {layers}"
    shell.run_cell(making * is_earlier)
    trace = watched(f"{'pass' if is_earlier else making}\nfor layer in layers:\n    n = 1").trace
    assert [change.name for step in trace.steps[1:] for change in step.changes] == []


def test_a_new_or_replaced_weight_still_has_its_row(watched):
    run = watched("""
        a, b = (nn.Sequential(nn.Linear(2, 2, bias=False)) for _ in range(2))
        pair = [b[0].weight]
        a[0] = b[0]
    """)
    assert run.changes(3)["pair[0]"].kind == "created"
    assert run.changes(4)["a.0.weight"].kind == "rebound"


@pytest.mark.parametrize("line", ["x.requires_grad_()", "y.detach_()", "x.share_memory_()"])
def test_a_setting_is_no_write(watched, line):
    run = watched(f"x, y = torch.ones(2), torch.ones(2, requires_grad=True) * 2\n{line}")
    assert [change.kind for change in run.changes(3).values()] == ["adjusted"]
    assert payload_of(run.trace)["writes"] == []
