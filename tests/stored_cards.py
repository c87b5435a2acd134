"""What each example cell gets, word for word, in an `expected.txt` in each folder of cases.

`make expected` writes them anew. Read the difference before you commit it.
"""

import re
from functools import cache

import torch

# Cards quote torch's op names, messages and source lines, which differ from release to release.
IS_COMPARABLE = torch.__version__.startswith("2.13.")
_FIGURE = re.compile(r"-?\d[\d,]*(\.\d+(e-?\d+)?%?|e-\d+%?|%| times its size)")


def text_of(outcome):
    """Each finding's card and diff, with no figure whose last digit may depend on the CPU."""
    parts = []
    for finding in outcome.trace.findings:
        parts.append(f"{finding.severity} [{finding.kind}] x{finding.count}")
        parts += [_without_figures(line) for line in finding.message.split("\n")]
        if finding.proposal:
            parts.append(finding.proposal.diff.rstrip("\n"))
    parts += [f"not checked: {gap}" for gap in outcome.trace._report.recording.gaps]
    labels = {label: f"In[{number}]" for number, label in enumerate(outcome.labels, 1)}
    text = "".join(f"{line.rstrip()}\n" for part in parts for line in part.split("\n"))
    return re.sub(r"In\[\d+\]", lambda label: labels.get(label[0], label[0]), text)


def _without_figures(line):
    is_table_row = re.match(r" {11}\S.*   ", line)
    if is_table_row or "off by" in line:
        return " " * 11 + " ".join(_FIGURE.sub("N", line).split())
    return line


@cache
def stored_in(folder):
    path = folder / "expected.txt"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return dict(section.split("\n", 1) for section in re.split(r"(?m)^== ", text)[1:])


def store(case, text):
    folder = case.path.parent
    stored = stored_in(folder)
    stored[case.name] = text
    names = [name for name in sorted(stored) if stored[name] and (folder / f"{name}.py").exists()]
    sections = "".join(f"== {name}\n{stored[name]}" for name in names)
    (folder / "expected.txt").write_text(sections, encoding="utf-8")
