"""The only layer that looks at a watched run's live tensors. It leaves a plain `Recording`."""

from .capture.captured import is_users, tensors_within_reach, values_used_by
from .limits import Limits
from .program.paths import Path, ValueKind, children, grad_of, walk
from .program.tracebacks import below_our_frames, hide_our_frames
from .program.user_code import (
    DescribeCell,
    file_source,
    is_library_file,
    is_library_module,
    is_user_frame,
    is_users_module,
)
from .state.cross_cell import CrossCellState
from .state.elementwise import family, in_place_form
from .state.memory import memory_of, overlaps_itself
from .state.names import is_users_name
from .state.ops import Args, Kwargs, substitute, tensors_in

__all__ = [
    "Args",
    "DescribeCell",
    "Kwargs",
    "CrossCellState",
    "Limits",
    "Path",
    "ValueKind",
    "below_our_frames",
    "children",
    "family",
    "file_source",
    "grad_of",
    "hide_our_frames",
    "in_place_form",
    "is_library_file",
    "is_library_module",
    "is_user_frame",
    "is_users",
    "is_users_module",
    "is_users_name",
    "memory_of",
    "overlaps_itself",
    "substitute",
    "tensors_in",
    "tensors_within_reach",
    "values_used_by",
    "walk",
]
