"""What a recording looks at, and how much it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Self

from ..compat.other_tracers import DebuggerHost
from ..naming import Naming
from ..settings import Settings

OnHarmfulWrite = Callable[[FrameType, str, DebuggerHost], None]  # given a sentence on the write


@dataclass(frozen=True)
class Limits:
    max_steps: int = Settings.max_steps
    max_values: int = Settings.max_values
    copy_budget_mb: float = Settings.copy_budget_mb
    include: tuple[str, ...] = ()  # installed packages that count as the user's code
    eager: bool = False  # run compiled functions as plain Python
    is_quiet: bool = False  # it is drawn only for an alarm, so a clean backward is not kept
    on_harmful_write: OnHarmfulWrite | None = None
    naming: Naming = field(default_factory=Naming)

    @classmethod
    def of(cls, settings: Settings, **rest: Any) -> Self:
        return cls(settings.max_steps, settings.max_values, settings.copy_budget_mb, **rest)
