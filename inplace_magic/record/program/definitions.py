"""Tells whether a class or function has been defined again. It runs none of the user's code."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from .file_texts import is_out_of_date
from .user_code import is_library_file

# Through `type` itself, since a metaclass may have its own.
_members_of = type.__dict__["__dict__"].__get__
_qualname_of = type.__dict__["__qualname__"].__get__
mro_of = type.__dict__["__mro__"].__get__
bases_of = type.__dict__["__bases__"].__get__
MAX_WRAPPERS = 16


def is_class(value: object) -> bool:
    return issubclass(type(value), type)


def qualified_name(definition: Any) -> str:
    return _qualname_of(definition) if is_class(definition) else definition.__qualname__


def _unwrapped(value: Any) -> Any:
    """The function that was written, without its decorators."""
    for _ in range(MAX_WRAPPERS):
        if type(value) is staticmethod or type(value) is classmethod:
            value = value.__func__
        elif type(value) is property:
            value = value.fget
        elif type(value) is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        else:
            break
    return value


def own_functions(definition: Any) -> list[FunctionType]:
    """The functions that the user wrote in a `class` or `def`. Any other value has none."""
    if is_class(definition):
        members = list(_members_of(definition).values())
    elif type(definition) is FunctionType:
        members = [definition]
    else:
        return []
    prefix = qualified_name(definition) + "."
    return [
        function
        for function in map(_unwrapped, members)
        if type(function) is FunctionType
        and f"{function.__code__.co_qualname}.".startswith(prefix)
        and not is_library_file(function.__code__.co_filename)
    ]


def bound_now(definition: Any) -> Any:
    """What its module binds under its qualified name, if that is the user's and of that name."""
    if not (functions := own_functions(definition)):
        return None
    name = qualified_name(definition)
    first, *inner = name.split(".")
    value = functions[0].__globals__.get(first)
    for part in inner:
        value = _members_of(value).get(part) if is_class(value) else None
    is_alike = own_functions(value) and is_class(value) == is_class(definition)
    return value if is_alike and qualified_name(value) == name else None


def newer_than(definition: Any) -> Any:
    """The class or function that has taken this one's place, or None.

    Two definitions in one text are both current, and so is one that `%autoreload` has updated.
    """
    newer = bound_now(definition)
    if newer is None or newer is definition:
        return None
    if is_class(newer) and any(base is definition for base in mro_of(newer)):
        return None  # `class Net(Net):` adds to it
    functions = own_functions(definition)
    old, new = functions[0].__code__, own_functions(newer)[0].__code__
    if old.co_filename != new.co_filename:
        return newer
    is_reloaded = any(is_out_of_date(each.__code__, each.__globals__) for each in functions)
    # A Jupyter kernel names a cell by its text, so a cell that is run again keeps its name.
    is_rerun = old == new and old.co_filename != functions[0].__globals__.get("__file__")
    return newer if is_reloaded or is_rerun else None
