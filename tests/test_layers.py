"""Imports run downward only."""

import ast
from pathlib import Path

import inplace_magic

PACKAGE = Path(inplace_magic.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"magic"},
    {"shell_output"},
    {"trace", "repair"},
    {"record", "diagnose", "view", "cells"},
    {"edits", "report"},
    {"evidence"},
    {"model"},
]


def imports():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                yield parts[0], (node.module or node.names[0].name).split(".")[0], True
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield parts[0], node.module.split(".")[0], False
            elif isinstance(node, ast.Import):
                yield parts[0], node.names[0].name.split(".")[0], False


def test_no_layer_imports_its_own_level_or_above():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    assert [(a, b) for a, b, is_ours in imports() if is_ours and level[a] >= level[b]] == []


def test_only_recording_and_trials_import_torch():
    assert {a for a, b, _ in imports() if b == "torch"} == {"record", "repair"}
