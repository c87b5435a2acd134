import gc
import linecache
import signal
import sys
import textwrap
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from inplace_magic.compat.ipython import is_cell_file
from inplace_magic.trace import STRICT_VARIABLE

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

IMPORTS = "import torch; from torch import nn; import torch.nn.functional as F; import numpy as np"
CAN_MONITOR = sys.version_info >= (3, 12)


def pytest_addoption(parser):
    parser.addoption("--store-cards", action="store_true", help="see tests/stored_cards.py")


@pytest.fixture(autouse=True, scope="session")
def _strict():
    """A fault in our own code fails the test, where a user would get an incomplete trace."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(STRICT_VARIABLE, "1")
        patch.setenv("COLUMNS", "1000")  # so that no phrase that a test looks for is wrapped
        yield


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell's background job ignores Ctrl-C, and the tests that send one would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    tracing = sys.gettrace()
    yield
    assert sys.gettrace() is tracing
    assert torch._C._len_torch_function_stack() == 0


@pytest.fixture(scope="session")
def _shell(tmp_path_factory):
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor"})
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path_factory.mktemp("ip")))
    torch.optim.SGD([torch.zeros(1)])  # its slow first import stays out of the watched cells
    yield shell
    reset(shell)
    sys.modules["__main__"] = main


def reset(shell):
    # dynamo would later try to delete the names that it has put into the namespace.
    sys.modules["torch._dynamo.utils"].CleanupManager.instance.clear()
    shell.reset(new_session=False)
    shell.user_ns["__spec__"] = None  # as in a new kernel; only forked workers start without it
    for cache in (linecache.cache, getattr(linecache, "_ipython_cache", {})):  # IPython 7's
        for name in [name for name in cache if is_cell_file(shell, name)]:
            del cache[name]  # or `--fix` reads the cells of all earlier tests


@pytest.fixture
def shell(_shell):
    reset(_shell)
    gc.freeze()  # `reset` collects garbage, and all that has been imported makes that slow
    _shell.run_line_magic("load_ext", "inplace_magic")
    _shell.run_cell(IMPORTS + "; torch.manual_seed(0)", silent=True)
    yield _shell
    _shell.extension_manager.unload_extension("inplace_magic")
    _shell.config.pop("AutogradWatch", None)


@dataclass
class Run:
    trace: object
    error: BaseException | None
    ns: dict

    @property
    def alarms(self):
        return [finding for finding in self.trace.findings if finding.severity != "note"]

    @property
    def finding(self):
        (only,) = self.trace.findings
        return only

    def changes(self, lineno, nth=0):
        steps = [step for step in self.trace.steps if step.location.lineno == lineno]
        return {change.name: change for change in steps[nth].changes}


def lines(finding):
    """The saved, written and raised lines."""
    return tuple(place and place.lineno for place in (finding.saved, finding.write, finding.raised))


def dedent(cell):
    return textwrap.dedent(cell).lstrip("\n")


@pytest.fixture
def watched(shell):
    """Runs a cell under the magic. Its first line is line 2."""

    def run(cell, options="--view none"):
        shell.user_ns.pop("trace", None)
        result = shell.run_cell(f"%%autograd_watch -o trace {options}\n{dedent(cell)}", True)
        error = result.error_before_exec or result.error_in_exec
        if isinstance(error, AssertionError):
            raise error
        return Run(shell.user_ns.get("trace"), error, shell.user_ns)

    return run
