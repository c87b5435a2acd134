"""Runs Graphviz in a child process, since a layout can take minutes and ignores Ctrl-C."""

from __future__ import annotations

import shutil
import subprocess
import sys

from ..naming import Naming

_BUNDLED = (
    "import sys, pygraphviz; "
    "graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode()); "
    "sys.stdout.buffer.write(graph.draw(format='svg', prog='dot'))"
)


class LayoutError(Exception):
    """Its text is the line that the user sees in place of the graph."""


def to_svg(dot: str, seconds: float, naming: Naming) -> str:
    commands = [[program, "-Tsvg"]] if (program := shutil.which("dot")) else []
    commands.append([sys.executable, "-P", "-c", _BUNDLED])
    for command in commands:
        try:
            done = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            nodes, time = map(naming.setting, ("max_nodes", "layout_seconds"))
            where = " with %config AutogradWatch" if naming.is_notebook else ""
            raise LayoutError(
                f"Graphviz took over {seconds:g} s, so there is no graph. "
                f"Lower {nodes} or raise {time}{where}."
            ) from None
        except OSError:
            continue
        svg = done.stdout.decode(errors="replace")
        if "</svg>" in svg:
            return svg[svg.index("<svg") :]
    raise LayoutError(
        "No graph, since Graphviz did not run. Install it with `apt install graphviz`, "
        "`brew install graphviz` or `conda install graphviz`."
    )
