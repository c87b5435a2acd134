"""A write is put down to the name that it goes through, whatever else its line mentions."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inplace_magic.record.state.names import Names

SHARED = "t, plain = [torch.zeros(2)] * 2, torch.zeros(2)\n"
WRITES = [
    "{own} += {n}",
    "{own}[0] += {n}",
    "{own}[0] = {n}",
    "{own}.add_({n})",
    "{own}.mul_(2).add_({n})",
    "{own}.view(-1).add_({n})",
    "{own}.view(-1)[1] += {n}",
    "{own}.data.add_({n})",
    "{own} += {other}.sum() + {n}",
    "torch.add({own}, {n}, out={own})",
    "torch.add({other}, {n}, out={own})",
    "torch.clamp_({own}, {n})",
    "nn.init.constant_({own}, {n})",
]


@pytest.fixture
def names(monkeypatch):
    """The names that writes were given, without repeats."""
    found, usual = [], Names.written_name

    def written_name(*args):
        if [name := usual(*args)] != found[-1:]:
            found.append(name)
        return name

    monkeypatch.setattr(Names, "written_name", written_name)
    return found


@pytest.mark.parametrize(
    "line",
    [
        "t[0] += 1; t[1] += 10",
        "t[0].add_(1), t[1].add_(10)",
        "t[0].add_(1); t[1].view(-1).mul_(10)",
        "t[1].mul_(t[0].add_(1).sum())",
        "[(t[0].add_(n), t[1].add_(10)) for n in [1]]",
        "def f():\n    [t[n].mul_(2).add_(1) for n in range(2)]\nf()",
        "t[0].mul_(2).add_(1); t[1].mul_(2).add_(1)",
        "(lambda: (t[0].add_(1), t[1].add_(10)))()",
        "(t[0]\n  .add_(1), t[1]\n  .add_(10))",
        "é = 'é'; t[0] += 1; t[1] += 10",
    ],
)
def test_two_owners_on_one_line_are_told_apart(watched, names, line):
    run = watched(f"{SHARED}{line}\nprint(t[0])")
    assert run.finding.kind == "alias-write" and "`t[1]`" in run.finding.headline
    assert names == ["t[0]", "t[1]"]


def test_a_write_to_a_plain_variable_does_not_hide_the_others_on_its_line(watched):
    run = watched(f"{SHARED}plain.add_(1); t[0].add_(1); t[1].add_(10)\nprint(t[0])")
    assert run.finding.kind == "alias-write"


def test_the_graph_names_each_write(watched):
    run = watched("t = [torch.ones(2, requires_grad=True) * 1] * 2\nt[0] += 1; t[1] *= 10")
    assert "t[1] *=" in run.trace.to_dot()


def test_one_line_is_judged_as_two_are(watched, names):
    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(WRITES), st.sampled_from(WRITES), st.permutations(["t[0]", "t[1]"]))
    def check(first, second, owners):
        a, b = owners
        writes = first.format(own=a, other="plain", n=1), second.format(own=b, other=a, n=10)
        kinds = []
        for joint in ("\n", "; "):
            names.clear()
            run = watched(f"{SHARED}{joint.join(writes)}\nprint({a})")
            kinds.append([finding.kind for finding in run.alarms])
            assert names == owners
        assert kinds[0] == kinds[1]

    check()
