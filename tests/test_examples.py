"""The example notebooks run from top to bottom, and say what their text promises."""

import re

import nbformat
import pytest

from scripts.refresh_examples import EXAMPLES, executed


def verdicts(notebook):
    """For each code cell: whether it failed, and the findings that it showed."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        text = "".join(output.get("data", {}).get("text/plain", "") for output in cell.outputs)
        failed = any(output.output_type == "error" for output in cell.outputs)
        assert failed == ("raises-exception" in cell.metadata.get("tags", ()))
        assert "incomplete" not in text
        yield failed, re.findall(r"^(\w+) \[([\w-]+)", text, re.MULTILINE), "(verified" in text


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_fresh_run_agrees_with_the_stored_one(path):
    assert list(verdicts(executed(path))) == list(verdicts(nbformat.read(path, as_version=4)))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_stored_outputs_are_small_pictures_with_no_local_path(path):
    text = path.read_text(encoding="utf-8")
    assert "data:image/svg+xml" in text and len(text) < 600_000
    assert "site-packages" not in text and "ipykernel_" not in text


def test_watching_every_cell_in_a_real_kernel(tmp_path):
    cells = [
        "%load_ext inplace_magic\n%autograd_watch on\nimport asyncio, torch",
        "x = torch.ones(2, requires_grad=True)\nawait asyncio.sleep(0.01)\ny = x.exp()",
        "await asyncio.sleep(0.01)\ny.data += 1",
        "y.sum().backward()",
    ]
    path = tmp_path / "on.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), path)
    (greeting,), *quiet, last = (cell.outputs for cell in executed(path).cells)
    assert "Watching every cell" in greeting.text and quiet == [[], []]
    assert re.search(
        r"Line 2 of .* changed `y` after exp\(\) on line 3 of", last[0].data["text/plain"]
    )
