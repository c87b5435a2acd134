"""What the tests in Chromium share. Importing it skips a module that cannot run here."""

import importlib.util
import os

import pytest

from inplace_magic.view.drawing import DrawingLimits, draw
from inplace_magic.view.page import document

from ..jupyter import find_chromium

NEEDED = ("playwright", "jupyterlab", "notebook", "nbconvert")
MISSING = [name for name in NEEDED if not importlib.util.find_spec(name)]
MISSING += [] if find_chromium() else ["Chromium (set CHROMIUM to its path)"]
if MISSING and not os.environ.get("REQUIRE_BROWSER"):
    pytest.skip(f"the browser tests need {', '.join(MISSING)}", allow_module_level=True)

from playwright.sync_api import expect  # noqa: E402

expect.set_options(timeout=30_000)


def press(viewer, *keys):
    for key in keys:
        viewer.page.keyboard.press(key)


def folded_page(trace):
    return document(trace._report, draw(trace._report, DrawingLimits(max_nodes=8)))


def is_within(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    return all(
        b[at] - 1 <= a[at] and a[at] + a[size] <= b[at] + b[size] + 1
        for at, size in (("x", "width"), ("y", "height"))
    )


def at_step(viewer, number):
    expect(viewer.locator(".counter")).to_contain_text(f"step {number} of")


def at_node(viewer, number):
    expect(viewer.locator(".counter")).to_contain_text(f"node {number} of")
