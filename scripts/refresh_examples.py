"""Runs the example notebooks and stores their outputs."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    """Only a cell tagged `raises-exception` may fail."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, record_timing=False, store_widget_state=False).execute()
    notebook.metadata.pop("language_info", None)
    return notebook


if __name__ == "__main__":
    for example in EXAMPLES:
        nbformat.write(executed(example), example)
        print(f"{example.name}: {example.stat().st_size // 1000} KB")
