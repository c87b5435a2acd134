"""The pytest door: `pytest --autograd-watch`, and the `autograd_watch` marker.

Every pytest run loads this, whatever its version. So `watcher.py`, which needs a recent pytest, and
torch are imported only once a test is to be watched.
"""

from __future__ import annotations

import pytest

from ..options import FLAGS
from .marker import MARKER, asks_to_be_watched
from .summary import Summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("autograd-watch", "in-place writes that break a gradient")
    group.addoption(
        "--autograd-watch",
        action="store_true",
        help="Watch each test, and fail it if an in-place write breaks a gradient.",
    )
    group.addoption(
        "--autograd-watch-save",
        metavar="FOLDER",
        help="Save a page in FOLDER for each test that has an error or a warning.",
    )
    for name in ("ignore", "include", "eager"):
        group.addoption(f"--autograd-watch-{name}", **FLAGS[name])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(enabled=True, *, ignore=()): watch this test for in-place writes that break a "
        "gradient, or with False do not",
    )
    config.pluginmanager.register(Summary(), "autograd-watch-summary")
    if config.option.autograd_watch:
        _start_watching(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if not config.option.autograd_watch and any(map(asks_to_be_watched, session.items)):
        try:
            _start_watching(config)
        except pytest.UsageError as error:
            if not hasattr(config, "workerinput"):
                raise
            config.pluginmanager.register(FailMarkedTests(str(error)))


class FailMarkedTests:
    """Stands for a usage error in an xdist worker, where raising one crashes the run."""

    def __init__(self, message: str) -> None:
        self._message = message

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if asks_to_be_watched(item):
            pytest.fail(self._message, pytrace=False)


def _can_watch() -> bool:
    """Whether pytest and pluggy have what the watcher uses."""
    try:
        pytest.hookimpl(wrapper=True)
    except TypeError:
        return False
    return hasattr(pytest.ExceptionInfo, "from_exception")


def _start_watching(config: pytest.Config) -> None:
    if not _can_watch():
        from pluggy import __version__ as pluggy_version

        raise pytest.UsageError(
            "autograd-watch: watching needs pytest 7.4 and pluggy 1.2 or later, and this is pytest "
            f"{pytest.__version__} with pluggy {pluggy_version}. "
            "Run `pip install --upgrade pytest pluggy`."
        )
    from .watcher import Watcher

    try:
        config.pluginmanager.register(Watcher(config), "autograd-watch")
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"autograd-watch: {error}") from None
