"""The runner that needs no fork: what it is handed, and what it says of the rest."""

import sys

import pytest
import torch

from inplace_magic.compat.switches import read_switches, set_switches
from inplace_magic.trials import runner
from inplace_magic.trials.runner import chosen_runner

from .conftest import best

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")


@pytest.fixture(autouse=True)
def _spawn(shell):
    shell.run_line_magic("config", "AutogradWatch.trials = 'spawn'")


def test_each_trial_is_handed_the_state_before_the_cell(folder, monkeypatch, earlier, fixed):
    (folder / "my_settings.py").write_text("rate = 1\nseen = []")
    monkeypatch.syspath_prepend(folder)
    earlier("""
        import random, my_settings
        my_settings.rate = 2
        class Net(nn.Linear):
            def forward(self, t):
                global calls
                calls += 1
                self.last = super().forward(t) * scale
                return self.last
        calls, scale, net = 0, 1, Net(2, 1)
        opt = torch.optim.SGD(net.parameters(), lr=1.0)
        net(torch.ones(2)).backward()
        net.bias.register_hook(lambda grad: grad * 10)
        array = np.zeros(4); whole = torch.from_numpy(array); part = whole[2:]; tail = array[::-1]
        with torch.inference_mode():
            frozen = torch.ones(1)
        unused = (n for n in range(3))
        def draw():
            return random.random(), np.random.rand(), torch.rand(1).item()
        def seed():
            random.seed(1); np.random.seed(1); torch.manual_seed(1)
        seed(); first = draw(); seed()
    """)
    run = fixed("""
        assert draw() == first and frozen.is_inference() and net.bias.grad.item() == 1
        my_settings.seen.append(my_settings.rate)
        assert my_settings.seen == [2]
        scale, bias = 3, net.bias.item()
        net(torch.ones(2)).backward()
        opt.step()
        assert calls == 2 and abs(bias - net.bias.item() - 31) < 1e-4
        part += 1
        assert tail.tolist() == [1, 1, 0, 0] and whole._version == part._version
    """)
    del sys.modules["my_settings"]
    assert best(run).verified, best(run).reason


def test_a_live_graph_is_named_with_no_trial(monkeypatch, earlier, fixed):
    monkeypatch.delattr("subprocess.Popen")
    earlier("h = torch.ones(1, requires_grad=True) * 2")
    fix = best(fixed("h + 1"))
    assert not fix.verified and "`h`, which holds a live graph" in fix.reason


def test_a_variable_that_cannot_be_pickled_matters_only_if_it_is_used(earlier, fixed):
    earlier("class Odd:\n    def __reduce__(self): return 1\nodd = Odd()")
    fix = best(fixed("odd.size = 1"))
    assert not fix.verified and "`odd`, which holds an object that cannot be copied" in fix.reason
    fix = best(fixed("label = 'odd'", "odd.upload()"))
    assert fix.verified and "uses `odd`" in fix.reason


def test_a_graph_inside_an_object_is_named_where_it_is_used(earlier, fixed):
    earlier("state = {'h': torch.ones(1, requires_grad=True) * 2}")
    fix = best(fixed("torch.ones(1) * state['h']"))
    assert "line 2" in fix.reason and "`state`, which holds a live graph" in fix.reason


@pytest.fixture
def group(tmp_path):
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{tmp_path}/group", rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


def test_a_cell_that_needs_other_ranks_is_refused(runner, group, fixed):
    before = (
        "import torch.distributed as dist\nif dist.get_rank() == 0: dist.all_reduce(torch.ones(1))"
    )
    fix = best(fixed(before))
    assert not fix.verified and "line 3" in fix.reason and "other ranks" in fix.reason


def test_auto_forks_only_where_that_is_safe(monkeypatch):
    assert chosen_runner("auto") == "fork"
    for owner, name, value in [
        (sys, "platform", "win32"),
        (sys, "platform", "darwin"),
        (torch.cuda, "is_initialized", lambda: True),
        (runner, "rank_and_world_size", lambda: (0, 2)),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert chosen_runner("auto") == "spawn"


SWITCHES = """
    def switches():
        backends = torch.backends
        return (
            backends.cudnn.deterministic, backends.cudnn.benchmark, backends.cuda.flash_sdp_enabled(),
            backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision,
            torch.is_deterministic_algorithms_warn_only_enabled(), {older}
        )
    torch.backends.cudnn.deterministic = torch.backends.cudnn.benchmark = True
    torch.backends.cuda.enable_flash_sdp(False)
    torch.use_deterministic_algorithms(True, warn_only=True)
    {precision}
    before = switches()
"""


@pytest.mark.parametrize(
    ("precision", "older"),
    [
        (
            "torch.set_float32_matmul_precision('medium'); torch.backends.cudnn.allow_tf32 = False",
            "torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32",
        ),
        ("torch.backends.cuda.matmul.fp32_precision = 'tf32'", ""),
    ],
)
def test_each_trial_gets_the_switches_that_choose_kernels(earlier, fixed, precision, older):
    usual = read_switches()
    try:
        earlier(SWITCHES.format(precision=precision, older=older))
        run = fixed("assert switches() == before", "torch.backends.cudnn.benchmark = False")
    finally:
        set_switches(usual)
    assert best(run).verified, best(run).reason
    assert read_switches() == usual
