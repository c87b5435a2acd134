"""What a recording looks at, and how much it keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType


@dataclass(frozen=True)
class Limits:
    max_steps: int = 300
    max_values: int = 32
    copy_budget_mb: float = 64.0
    include: tuple[str, ...] = ()  # installed packages that count as the user's code
    eager: bool = False  # run compiled functions as plain Python
    is_quiet: bool = False  # it is drawn only for an alarm, so a clean backward is not kept
    on_harmful_write: Callable[[FrameType, str], None] | None = None

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_values", "copy_budget_mb"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} must be 0 or more, not {getattr(self, name)}")
