"""Has Linux refuse what native code and child processes would change. It needs no privilege."""

from __future__ import annotations

import ctypes
import glob
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION = _PATH_BENEATH = _BIND_TCP = 1
_NET_PORT = 2
_NO_NEW_PRIVILEGES = 38
_WRITE, _REMOVE_FILE, _MAKE_FILE, _TRUNCATE = 1 << 1, 1 << 5, 1 << 8, 1 << 14

# Each right, by the version of Landlock that brought it.
_FILE_RIGHTS = {1: _WRITE | 0b1_1111_1111 << 4, 2: 1 << 13, 3: _TRUNCATE, 9: 1 << 16}
_NETWORK_RIGHTS = {4: 0b11, 10: 0b1100}
_SCOPES = {6: 0b11}
_COVERS = {
    3: "truncating a file",
    4: "TCP",
    6: "signals",
    9: "Unix sockets",
    10: "UDP",
}
# Accelerators are driven by writing to these, and CUDA names its threads through /proc.
_DEVICES = "null zero nvidia* dri kfd dxg accel".split()


def _call(number: int, *args: int | bytes | None) -> int:
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args)]
    result = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    """The version of Landlock, or 0 where there is none."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def not_covered() -> str | None:
    """What the view must say about this system's guard."""
    level = version()
    if not level:
        return (
            "This system cannot seal trials. What Python itself writes or sends was diverted or "
            "refused, but not what native libraries do by themselves, such as HDF5 or a database "
            "driver."
        )
    if missing := [what for since, what in _COVERS.items() if level < since]:
        return (
            "This kernel's seal on trials does not cover these, when a native library does them "
            f"by itself: {', '.join(missing)}."
        )
    return None


def restrict_to(folder: str, level: int) -> None:
    """Allow writes only inside a folder: for good, for this thread and all that it starts."""
    files, network, scopes = (
        sum(rights for since, rights in table.items() if since <= level)
        for table in (_FILE_RIGHTS, _NETWORK_RIGHTS, _SCOPES)
    )
    allowed = {path: _WRITE for name in _DEVICES for path in glob.glob(f"/dev/{name}")}
    allowed["/proc/self/task"] = _WRITE | _TRUNCATE
    allowed["/dev/shm"] = _WRITE | _TRUNCATE | _MAKE_FILE | _REMOVE_FILE  # a DataLoader's locks
    allowed[folder] = files
    handled = struct.pack("QQQ", files, network, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    for path in filter(os.path.exists, allowed):
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", allowed[path] & files, descriptor)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(descriptor)
    if network:  # a process group of one listens on a free port, where nobody calls
        _call(_ADD_RULE, ruleset, _NET_PORT, struct.pack("QQ", _BIND_TCP, 0), 0)
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
