"""`--fix` on code in earlier cells and files."""

import sys

import pytest

from inplace_magic.cli.command import main

from .conftest import FIX, MODEL, REPAIRED, TRAIN, best

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")


def test_one_repair_cures_a_file_an_earlier_cell_and_a_flag(runner, module, earlier, watched):
    module.write_text(MODEL, "utf-8")
    built = earlier("""
        from my_model import Net
        class Head(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(nn.Tanh(), nn.Dropout(0.5, inplace=True))
                self.limit = nn.Parameter(torch.ones(()))
            def forward(self, t):
                self.limit.clamp_(max=2)
                return self.layers(t * self.limit)
        net, head = Net(), Head()
    """)
    late = earlier(
        "%%capture\n\ndef loss_of(t):\n    t = t.sigmoid()\n    t *= 2\n    return t.sum()"
    )
    run = watched("loss_of(head(net(torch.ones(2)))).backward()", FIX)
    fix = best(run)
    assert fix.verified and fix is run.alarms[0].proposal, fix.reason
    assert fix.sources.keys() == {str(module), built, late}
    assert fix.sources[str(module)] == REPAIRED and module.read_text("utf-8") == MODEL
    assert fix.sources[late].startswith("%%capture\n\ndef") and "t *= 2" not in fix.sources[late]
    assert run.ns["head"].layers[1].inplace

    fix.apply()
    run = watched("loss_of(head(net(torch.ones(2)))).backward()")
    assert run.error is None and run.trace.findings == [] and run.trace.complete


def test_a_module_that_the_cell_imports_is_tried_with_its_edit(module, watched):
    module.write_text(MODEL, "utf-8")
    fix = best(watched(f"from my_model import Net\nnet = Net()\n{TRAIN}", FIX))
    assert fix.verified and fix.sources == {str(module): REPAIRED}


def test_a_line_that_ran_before_the_cell_is_untried_and_not_failed(earlier, watched):
    earlier("%%autograd_watch --view none\nx = torch.ones(3, requires_grad=True)\ny = x.exp()")
    fixes = watched("y[1:] += 1\ny.sum().backward()", FIX).finding.fixes
    (fix,) = [fix for fix in fixes if "x.exp().clone()" in fix.diff]
    assert not (fix.verified or fix.failed) and "ran before this cell" in fix.reason


def test_an_edit_that_failed_is_not_on_the_try_line(watched):
    cell = "y = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
    cell += "assert y._version == 1"
    assert "y = y + 1" in watched(cell).finding.suggestion
    finding = watched(cell, FIX).finding
    assert finding.proposal.verified and "clone" in finding.suggestion
    assert finding.message.endswith(finding.suggestion)


def test_copies_never_hide_a_missing_detach(watched):
    cell = """
        cell, states = nn.GRUCell(2, 2), {"h": torch.zeros(2)}
        opt = torch.optim.SGD(cell.parameters(), lr=0.1)
        for t in torch.randn(3, 2):
            states.update(h=cell(t, *states.values()))
            states["h"].sum().backward(retain_graph=True)
            opt.step()
    """
    fixes = watched(cell, FIX).finding.fixes
    assert all("detach()" in fix.diff and "hooks" not in fix.diff for fix in fixes if fix.verified)


def test_a_script_with_a_silent_fault_is_ended_and_repaired_by_a_spawned_worker(
    module, monkeypatch, capsys
):
    module.write_text(faulty := MODEL.replace("größe += 1", "größe.data += 1"), "utf-8")
    script = module.with_name("train.py")
    script.write_text(f"from my_model import *\nnet = Net()\nwhile True:\n    {TRAIN}\n")
    monkeypatch.setattr("inplace_magic.trials.runner.can_fork", lambda: False)
    monkeypatch.setattr("inplace_magic.cli.early_end.GRACE_SECONDS", 0.1)
    monkeypatch.setattr(sys, "argv", ["inplace-magic", "--fix", "--apply", str(script)])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    with pytest.raises(SystemExit, match="1"):
        main()
    said = capsys.readouterr().err
    assert "--fix ended the script" in said and f"repaired {module.name}" in said, said
    assert module.read_text("utf-8") != faulty and "(verified." in said
