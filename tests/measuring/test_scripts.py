"""Memory that vanishes under a graph. A wrong read kills the process, so each has its own."""

import json
from pathlib import Path

import pytest

from ..processes import python

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.mark.parametrize(
    "name", ["mapped_array_overwritten", "mapped_checkpoint_overwritten", "shared_memory_closed"]
)
def test_a_script_ends_as_it_does_unwatched(tmp_path, name):
    ended = python(tmp_path, "-m", "inplace_magic", "--fail-on", "warning", SCRIPTS / f"{name}.py")
    assert ended.returncode == 0, ended.stderr


def test_a_read_only_mapping_is_measured_and_not_written(tmp_path):
    script = SCRIPTS / "read_only_mapping_changed.py"
    ended = python(tmp_path, "-m", "inplace_magic", "--save", "report.json", script)
    assert ended.returncode >= 0, ended.stderr
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert (finding["kind"], finding["severity"]) == ("silent-overwrite", "error")
    assert finding["off_by"] == {"p": pytest.approx(1)}


def test_a_later_cell_survives_memory_that_an_unwatched_cell_has_closed(tmp_path):
    first, _, _ = (SCRIPTS / "shared_memory_closed.py").read_text().partition("shm.unlink()")
    cells = [
        "%load_ext inplace_magic",
        f"%%autograd_watch\n{first}",
        "shm.unlink(); shm.close()",
        "%%autograd_watch\nx = 1",
        "%%autograd_watch\nkept = batch, out\nprint('alive')",
    ]
    program = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, True).raise_error()"
    )
    ended = python(tmp_path, "-c", program)
    assert ended.returncode == 0 and "alive" in ended.stdout, ended.stderr


def test_many_changed_saves_cost_each_node_the_same(tmp_path):
    ended = python(tmp_path, SCRIPTS / "many_changed_saves.py")
    few, many = map(int, ended.stdout.split())
    assert few < many <= 11 * few
