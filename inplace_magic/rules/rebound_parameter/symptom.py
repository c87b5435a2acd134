"""How a rebinding showed."""

from __future__ import annotations

from enum import Enum, auto


class Symptom(Enum):
    """How a rebinding showed."""

    NO_GRADIENT = auto()  # the new tensor gets no `.grad`
    DISCARDED = auto()  # nothing reads the new tensor
    LEFT_OUT = auto()  # an optimizer goes on with the old one
    REJECTED = auto()  # a module takes only a Parameter
