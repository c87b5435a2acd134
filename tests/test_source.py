"""Line maps, liveness, and the gate that every edit passes."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic.model import Source
from inplace_magic.rewrites.gate import checked
from inplace_magic.source.document import Document
from inplace_magic.source.edit import Edit
from inplace_magic.source.edited import EditedSource, line_as_run
from inplace_magic.source.liveness import Liveness, liveness


def source_of(text):
    return Source("cell", None, tuple(text.splitlines()))


def draw_edit(data, source):
    """Replacements anywhere in the text, which may join, split, add or drop lines."""
    places = data.draw(st.lists(st.integers(0, len(source.text) - 1), max_size=6, unique=True))
    places.sort()
    pieces = st.text("ab\n", max_size=4)
    spans = zip(places[::2], places[1::2], strict=False)
    changes = [
        (start, data.draw(st.sampled_from([start, end])), data.draw(pieces)) for start, end in spans
    ]
    return Edit(
        "",
        source,
        (*changes, (len(source.text), len(source.text), data.draw(st.sampled_from(["", "b\n"])))),
    )


@given(st.lists(st.text("ab", max_size=2), min_size=1, max_size=6), st.data())
def test_the_changed_lines_turn_the_old_text_into_the_new(lines, data):
    edited = EditedSource.unchanged(Source("cell", None, tuple(lines)))
    for _ in range(2):
        edited = edited.then(draw_edit(data, edited.result))
        rebuilt = list(lines)
        for old, new in reversed(list(edited.changes())):
            rebuilt[old.start : old.stop] = edited.lines[new.start : new.stop]
        assert rebuilt == edited.lines
        for number, origin in enumerate(edited.origins, 1):
            if origin is not None:
                assert list(edited.became(origin + 1)) == [number]
                assert line_as_run(edited.origins, number) == origin + 1


def test_a_swap_shows_as_a_move_of_the_line_that_was_moved():
    edit = Edit("", source_of("step()\nbackward()\n"), ((0, 7, ""), (18, 18, "step()\n")))
    assert EditedSource.by(edit).diff().split("\n")[2:-1] == [
        "@@ -1 +0,0 @@",
        "-step()",
        "@@ -2,0 +2 @@",
        "+step()",
    ]


AFTER = {  # what follows `y = 1` in a function: its liveness, and that past lines that only write
    "return y": ("READ", "READ"),
    "y = 2\n    return y": ("GONE", "READ"),
    "y.add_(1)": ("READ", "GONE"),
    "if x:\n        y = 2\n    return y": ("READ", "READ"),
    "return locals()": ("READ", "READ"),
    "return lambda: y": ("READ", "READ"),
    "return x": ("GONE", "GONE"),
}


@pytest.mark.parametrize("rest", AFTER)
def test_liveness(rest):
    doc = Document(source_of(f"def f(x):\n    y = 1\n    {rest}\n"))
    first = next(node for node in ast.walk(doc.tree) if isinstance(node, ast.Assign))
    found = [liveness(doc, first, "y", past_writes=past) for past in (False, True)]
    assert found == [Liveness[name] for name in AFTER[rest]]


REBINDINGS = {  # whether `t /= 2` may become `t = t / 2`
    "t /= 2": True,
    "def f(t):\n    t /= 2\n    return t": True,
    "def f(t):\n    t /= 2": False,
    "def f(t):\n    t /= 2\n    t += 1": False,
    "def f():\n    global t\n    t /= 2": True,
    "def f():\n    t /= 2\n    return t": False,
    "for t in rows:\n    t /= 2": False,
    "for t in rows:\n    t /= 2\n    print(t)": True,
}


@pytest.mark.parametrize("text", REBINDINGS)
def test_no_edit_moves_a_name_to_a_tensor_that_nothing_reads(text):
    start = text.index("/= 2")
    edit = Edit("", source_of(text), ((start, start + 2, "= t /"),))
    assert list(checked([edit])) == ([edit] if REBINDINGS[text] else [])
