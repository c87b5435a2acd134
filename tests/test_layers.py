"""Imports run downward only."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import inplace_magic
from inplace_magic.model import Kind
from inplace_magic.record.state.events import Events
from inplace_magic.rules import RULES
from inplace_magic.rules.common.refusal import RefusalRule

PACKAGE = Path(inplace_magic.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"notebook", "cli", "pytest_plugin", "protecting"},
    {"trace"},
    {"fix"},
    {"trials", "recorder"},
    {"rules"},
    {"timeline", "view"},
    {"record", "options"},
    {"findings"},
    {"rewrites"},
    {"source"},
    {"compat"},
    {"facts", "naming"},
    {"model", "settings"},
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
    assert {a for a, b, _ in imports() if b == "torch"} <= {
        "compat",
        "record",
        "recorder",
        "rules",
        "timeline",
        "trials",
    }


def modules_imported_by(path):
    """Also inside functions, and under `TYPE_CHECKING`, where only a rule may name its evidence."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if path.is_relative_to(PACKAGE / "rules"):
        tree.body = [node for node in tree.body if not isinstance(node, ast.If)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            home = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                stems = [home / name.name, home]
                files = [f for s in stems for f in (s.with_suffix(".py"), s / "__init__.py")]
                yield next(file for file in files if file.exists())


GRAPH = {path: set(modules_imported_by(path)) for path in PACKAGE.rglob("*.py")}


def test_no_module_is_in_a_cycle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def imports_within(folder):
    for path, imported in GRAPH.items():
        for other in imported:
            if path.is_relative_to(folder) and other.is_relative_to(folder):
                first, second = (p.relative_to(folder).parts[0] for p in (path, other))
                if first != second:
                    yield first.removesuffix(".py"), second.removesuffix(".py")


def test_the_recorder_imports_downward_only():
    layers = [
        "__init__",
        "capture measure breaking usage lookout",
        "state",
        "program",
        "limits",
    ]
    level = {name: number for number, names in enumerate(layers) for name in names.split()}
    assert [(a, b) for a, b in imports_within(PACKAGE / "record") if level[a] >= level[b]] == []


def test_no_rule_imports_another():
    pairs = set(imports_within(PACKAGE / "rules"))
    assert {b for a, b in pairs if a != "__init__"} == {"rule", "common"}


def test_each_kind_has_its_code_and_its_cells_under_its_name():
    for kind in Kind:
        name = kind.replace("-", "_")
        assert (PACKAGE / "rules" / name).is_dir() or (PACKAGE / "rules" / f"{name}.py").is_file()
        assert (Path(__file__).parent / "cases" / name / "expected.txt").is_file()


def test_a_public_method_of_a_rule_has_the_name_of_an_event():
    """A misspelt one would never be called."""
    known = {*vars(Events()), *dir(RefusalRule), "reasons"}
    assert [
        name for rule in RULES for name in dir(rule) if name[0] != "_" and name not in known
    ] == []


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []
