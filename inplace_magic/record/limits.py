"""How much a recording keeps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_steps: int = 300
    max_values: int = 32
    copy_budget_mb: float = 64.0

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_values", "copy_budget_mb"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} must be 0 or more, not {getattr(self, name)}")
