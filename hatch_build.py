"""Build hooks that require pygraphviz only where it has a wheel, so that no compiler is needed.

An environment marker cannot tell musl from glibc, nor a free-threaded Python from the usual one.
So the Python that builds the package is asked, which is the one that installs it from source.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import markers, tags

PYGRAPHVIZ = "pygraphviz>=2"
WHEELS = tags.parse_tag(
    "cp310-abi3-macosx_11_0_arm64.macosx_11_0_x86_64"
    ".manylinux_2_28_aarch64.manylinux_2_28_x86_64.win_amd64"
)
# As much of that as a marker can say, for a wheel of ours that is carried to another machine.
MARKER = (
    "platform_python_implementation == 'CPython' and (sys_platform == 'darwin'"
    " or sys_platform == 'win32' and platform_machine == 'AMD64'"
    " or sys_platform == 'linux' and platform_machine == 'x86_64'"
    " or sys_platform == 'linux' and platform_machine == 'aarch64')"
)


def bundled_graphviz() -> list[str]:
    """The requirement for pygraphviz, or none if this Python would have to compile it."""
    if WHEELS.isdisjoint(tags.sys_tags()):
        return []
    if not markers.Marker(MARKER).evaluate():  # an x64 Python that Windows on ARM emulates
        return [PYGRAPHVIZ]
    return [f"{PYGRAPHVIZ}; {MARKER}"]


class Dependencies(MetadataHookInterface):
    """Fills in `project.dependencies`."""

    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = [*self.config["dependencies"], *bundled_graphviz()]


class UndecidedSdist(BuildHookInterface):
    """Leaves an sdist's dependencies to the machine that installs it.

    If `PKG-INFO` has any requirement, even of an extra, hatchling takes that list and asks no hook.
    """

    FIELDS = ("dependencies", "optional-dependencies")

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = self.metadata.core
        self._required, self._extras = core.dependencies.copy(), core.optional_dependencies.copy()
        core.dependencies.clear()
        core.optional_dependencies.clear()
        core.dynamic.extend(self.FIELDS)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Put them back, since the same process may build a wheel next."""
        core = self.metadata.core
        core.dependencies.extend(self._required)
        core.optional_dependencies.update(self._extras)
        for field in self.FIELDS:
            core.dynamic.remove(field)
