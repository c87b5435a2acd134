"""`pytest --autograd-watch`. Each run is a process of its own, so few runs hold many tests."""

from xml.etree import ElementTree

import pytest

from ..conftest import CAN_MONITOR
from ..processes import python

SUITE = """\
import unittest
import pytest
import torch

def forward():
    return torch.ones(2, requires_grad=True).exp()

def spoil(y):
    y.data += 1
    y.sum().backward()

@pytest.fixture
def result():
    return forward()

def test_clean():
    forward().clone().add_(1).sum().backward()

@pytest.mark.parametrize("name", ["a/b", "a:b"])
def test_silent(name):
    spoil(forward())

def test_saved_in_a_fixture(result):
    spoil(result)

def test_loud(result):
    result += 1
    result.sum().backward()

def test_expected():
    a = forward()
    b = a.exp()
    a += 1
    b += 1
    with pytest.raises(RuntimeError, match="inplace"):
        b.sum().backward()

def test_expected_and_silent():
    with pytest.raises(RuntimeError):
        torch.ones(2, requires_grad=True).add_(1)
    spoil(forward())

def test_comment(result):
    result.data += 1  # autograd-watch: ignore[silent-overwrite]
    result.sum().backward()

@pytest.mark.autograd_watch(ignore=["silent-overwrite"])
def test_marker_ignores():
    spoil(forward())

@pytest.mark.autograd_watch(False)
def test_marker_off():
    spoil(forward())

@pytest.mark.autograd_watch
def test_marker_on():
    spoil(forward())

@pytest.mark.xfail(strict=True)
def test_known():
    spoil(forward())

def test_skipped():
    pytest.skip()

def test_unchecked():
    import inplace_magic
    with inplace_magic.watch():
        pass

class Old(unittest.TestCase):
    def setUp(self):
        self.y = forward()

    def test_unittest_silent(self):
        spoil(self.y)

    def test_unittest_loud(self):
        self.y += 1
        self.y.sum().backward()

    def test_unittest_expected(self):
        self.y += 1
        self.assertRaises(RuntimeError, self.y.sum().backward)
"""
FAILING = {
    "test_silent[a/b]": "silent-overwrite",
    "test_silent[a:b]": "silent-overwrite",
    "test_saved_in_a_fixture": "silent-overwrite",
    "test_loud": "saved-overwritten",
    "test_expected_and_silent": "silent-overwrite",
    "test_marker_on": "silent-overwrite",
    "test_unittest_silent": "silent-overwrite",
    "test_unittest_loud": "saved-overwritten",
}


def run(folder, suite, *options):
    """The output, and the text of each failure. An error in setup or teardown is refused."""
    (folder / "test_suite.py").write_text(suite)
    done = python(folder, "-m", "pytest", "--junitxml=out.xml", *options)
    cases = list(ElementTree.parse(folder / "out.xml").iter("testcase"))
    assert cases and not any(case.findall("error") for case in cases), done.stdout
    return done, {c.get("name"): failure.text for c in cases for failure in c.iter("failure")}


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_finding_fails_its_test_and_is_listed_once(tmp_path, workers):
    done, failures = run(
        tmp_path, SUITE, "--autograd-watch", "--autograd-watch-save=pages", "-n", workers
    )
    assert done.returncode == 1 and failures.keys() == FAILING.keys()
    for name, kind in FAILING.items():
        assert failures[name].count(f"[{kind}]") == 1 and "Saved as" in failures[name]
        assert "__torch_function__" not in failures[name]
    assert "leaf-write" not in failures["test_expected_and_silent"]
    assert len(list(tmp_path.glob("pages/*.html"))) == len(FAILING)
    summary = done.stdout.rpartition("= autograd watch =")[2].partition("short test summary")[0]
    assert summary.count("test_suite.py:9 ") == 1
    assert "16 tests watched, 3 distinct findings" in summary
    assert "2 findings ignored" in summary and "1 test not fully checked" in summary
    assert "coverage" not in summary


def test_the_marker_alone_watches_and_a_hidden_tracer_is_owned_up_to(tmp_path):
    (tmp_path / "conftest.py").write_text("import sys, torch\nsys.settrace(lambda *_: None)")
    done, failures = run(tmp_path, SUITE, "-k", "silent or marker")
    assert failures.keys() == {"test_marker_on"}
    is_owned_up_to = (
        "coverage figures are too low" in done.stdout and "2 watched tests" in done.stdout
    )
    assert is_owned_up_to != CAN_MONITOR  # from Python 3.12 on, nothing is hidden from it


def test_without_the_flag_torch_is_not_imported(tmp_path):
    suite = """\
import sys
import pytest

@pytest.mark.autograd_watch(False)
def test_it():
    assert "inplace_magic.pytest_plugin" in sys.modules and sys.gettrace() is None
    assert not {"torch", "IPython"} & set(sys.modules)
"""
    done, _ = run(tmp_path, suite, "--strict-markers")
    assert done.returncode == 0 and "autograd watch" not in done.stdout


def test_an_unknown_kind_is_a_usage_error(tmp_path):
    done = python(tmp_path, "-m", "pytest", "--autograd-watch", "--autograd-watch-ignore=typo")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "'typo'" in done.stderr and "silent-overwrite" in done.stderr


OLD_PLUGGY = """\
import pytest

def hookimpl(function=None, hookwrapper=False, tryfirst=False, trylast=False, specname=None):
    return lambda function: function

pytest.hookimpl = hookimpl
"""
OLD_PYTEST = "import pytest\ndel pytest.ExceptionInfo.from_exception\n"
MARKED = """\
import pytest

@pytest.mark.autograd_watch(False)
def test_off(): pass

@pytest.mark.autograd_watch
def test_on(): pass
"""


def run_under(old, folder, monkeypatch, *options):
    """A run whose only plugin is ours, loaded after `old` has taken away what is new."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (folder / "old.py").write_text(old)
    (folder / "test_suite.py").write_text(MARKED)
    return python(folder, "-m", "pytest", "-pold", "-pinplace_magic.pytest_plugin", *options)


def test_an_old_pluggy_runs_the_tests_that_are_not_watched(tmp_path, monkeypatch):
    done = run_under(OLD_PLUGGY, tmp_path, monkeypatch, "-k", "test_off")
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("old", "options"),
    [(OLD_PLUGGY, []), (OLD_PYTEST, ["--autograd-watch"])],
    ids=["pluggy-and-marker", "pytest-and-flag"],
)
def test_watching_names_the_versions_that_it_needs(tmp_path, monkeypatch, old, options):
    done = run_under(old, tmp_path, monkeypatch, *options)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "Traceback" not in done.stderr
    assert done.stderr.count("needs pytest 7.4 and pluggy 1.2 or later") == 1


def test_a_worker_that_cannot_watch_fails_only_the_marked_tests(tmp_path, monkeypatch):
    worker = "def pytest_configure(config): config.workerinput = {}"
    done = run_under(OLD_PLUGGY + worker, tmp_path, monkeypatch)
    assert "1 passed, 1 error" in done.stdout and "needs pytest 7.4" in done.stdout
