"""Imitations of the systems that CI does not run on."""

import runpy
import sys
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from packaging import markers, tags
from packaging.requirements import Requirement

from inplace_magic.compat.frames import folders_of, path_below
from inplace_magic.compat.landmarks import Landmark, landmark
from inplace_magic.findings.library_lines import library_line, without_clutter
from inplace_magic.model import Location, Mark, Place
from inplace_magic.record.program.user_code import UserCode, is_library_file
from inplace_magic.view import layout

from .processes import python

CHECKOUT = Path(__file__).parents[1]
STDLIB = Path(threading.__file__).parent
HOMEBREW = """\
import os, sysconfig
get_path = sysconfig.get_path
os.symlink(get_path("stdlib"), "opt")
sysconfig.get_path = lambda name, *args, **kwargs: (
    os.path.abspath("opt") if name == "stdlib" else get_path(name, *args, **kwargs)
)

import torch, inplace_magic
with inplace_magic.watch() as trace:
    torch.ones(2, requires_grad=True).exp().sum().backward()
assert trace.complete, trace.gaps
"""


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def test_homebrew_gets_an_all_clear(tmp_path):
    (tmp_path / "run.py").write_text(HOMEBREW)
    done = python(tmp_path, "run.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("function", "home", "mark"),
    [
        (threading.Thread.start, STDLIB, Landmark.THREAD_START),
        (torch.nn.Module.__init__, Path(torch.__file__).parents[1], Landmark.MODULE_INIT),
    ],
)
def test_a_landmark_is_known_through_a_link(tmp_path, function, home, mark):
    code = function.__code__
    file = link(tmp_path / "lib", home) / Path(code.co_filename).relative_to(home)
    assert landmark(code.replace(co_filename=str(file))).mark is mark


@pytest.mark.parametrize("loaded", ["real", "linked_folder", "linked_files"])
def test_a_folder_is_known_whichever_way_it_was_loaded(tmp_path, loaded):
    link(tmp_path / "linked_folder", "real")
    for name in ("first.py", "second.py"):
        link(tmp_path / "linked_files" / name, tmp_path / "real" / name)
    folders = folders_of(str(tmp_path / loaded / "first.py"))
    for asked in ("real", "linked_folder", "linked_files"):
        assert path_below(folders, str(tmp_path / asked / "second.py")) == "second.py"
    assert path_below(folders, str(tmp_path / "really/second.py")) is None


def test_a_card_shows_no_line_of_a_linked_standard_library(tmp_path):
    line = Location(str(link(tmp_path / "lib", STDLIB) / "copy.py"), 1, "y = copier(x)")
    (mark,) = without_clutter([Mark("write", Place(Location("a.py", 1, "", library=line)))])
    assert mark.place.location.library is None


def test_a_line_in_linked_site_packages_has_its_short_path(tmp_path):
    file = link(tmp_path / "lib", tmp_path / "site-packages") / "torch/optim/sgd.py"
    assert library_line(Location(str(file), 1, "p.add_(d)")).startswith("in torch/optim/sgd.py,")


def test_files_that_an_installer_linked_to_its_cache_are_a_library(tmp_path, monkeypatch):
    """As under `uv --link-mode symlink`. A project that its author linked in stays theirs."""
    site = tmp_path / "site-packages"
    installed = link(site / "layers/__init__.py", tmp_path / "cache/layers/__init__.py")
    installed.resolve().parent.mkdir(parents=True)
    installed.write_text("import sys\ndef frame(): return sys._getframe()")
    (site / "layers-1.dist-info").mkdir()
    (site / "layers-1.dist-info/RECORD").write_text("layers/__init__.py,sha256=0,1")
    own = link(site / "project", tmp_path / "project") / "model.py"
    monkeypatch.setattr(sys, "path", [str(site), *sys.path])
    assert is_library_file(str(installed)) and not is_library_file(str(own))

    names = {}
    exec(compile(installed.read_text(), installed, "exec"), names)
    assert not UserCode((), None).has(names["frame"]())
    assert UserCode(("layers",), None).has(names["frame"]())


def system(platform, machine, implementation="CPython"):
    return {
        "sys_platform": platform,
        "platform_machine": machine,
        "platform_python_implementation": implementation,
    }


LINUX, WINDOWS_ON_ARM = system("linux", "x86_64"), system("win32", "ARM64")


@pytest.fixture
def installed(monkeypatch):
    """Gives the packages that we require on one system, if a Python on another built us."""
    hatchling = SimpleNamespace(MetadataHookInterface=SimpleNamespace, BuildHookInterface=object)
    for name in ("metadata", "builders.hooks"):  # it is only in the build's own environment
        monkeypatch.setitem(sys.modules, f"hatchling.{name}.plugin.interface", hatchling)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    config = project["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    hook = runpy.run_path(str(CHECKOUT / "hatch_build.py"))["Dependencies"](config=config)
    evaluate = markers.Marker.evaluate

    def names(tag, builder, target):
        monkeypatch.setattr(tags, "sys_tags", lambda: tags.parse_tag(tag))
        monkeypatch.setattr(markers.Marker, "evaluate", lambda marker: evaluate(marker, builder))
        hook.update(metadata := {})
        required = map(Requirement, metadata["dependencies"])
        return {each.name for each in required if not each.marker or evaluate(each.marker, target)}

    return names


@pytest.mark.parametrize(
    ("tag", "here", "has_wheel"),
    [
        ("cp310-abi3-manylinux_2_28_x86_64", LINUX, True),
        ("cp310-abi3-manylinux_2_28_aarch64", system("linux", "aarch64"), True),
        ("cp310-abi3-macosx_11_0_arm64", system("darwin", "arm64"), True),
        ("cp310-abi3-macosx_11_0_x86_64", system("darwin", "x86_64"), True),
        ("cp310-abi3-win_amd64", system("win32", "AMD64"), True),
        ("cp310-abi3-win_amd64", WINDOWS_ON_ARM, True),
        ("cp310-abi3-win_arm64", WINDOWS_ON_ARM, False),
        ("cp310-abi3-win32", system("win32", "AMD64"), False),
        ("cp310-abi3-musllinux_1_2_x86_64", LINUX, False),
        ("cp310-abi3-manylinux_2_17_x86_64", LINUX, False),
        ("cp314-cp314t-manylinux_2_28_x86_64", LINUX, False),
        ("pp311-pypy311_pp73-manylinux_2_28_x86_64", system("linux", "x86_64", "PyPy"), False),
    ],
)
def test_pygraphviz_is_required_only_where_it_has_a_wheel(installed, tag, here, has_wheel):
    names = installed(tag, here, here)
    assert "torch" in names and ("pygraphviz" in names) == has_wheel


def test_a_wheel_from_linux_needs_no_compiler_on_windows_on_arm(installed):
    assert "pygraphviz" not in installed("cp310-abi3-manylinux_2_28_x86_64", LINUX, WINDOWS_ON_ARM)


def test_without_pygraphviz_and_dot_the_page_says_what_to_install(watched, tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ModuleNotFoundError('pygraphviz')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(layout.shutil, "which", lambda name: None)
    page = watched("y = torch.ones(2, requires_grad=True).exp()\ny += 1").trace.to_html()
    assert "apt install graphviz" in page and "overwrote" in page
