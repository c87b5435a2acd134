"""One module or folder for each kind of finding, with its detection, its card and its edits."""

from .gradient_cut.collectives import CollectiveRule
from .gradient_cut.unrecorded import UnrecordedWriteRule
from .gradient_cut.written_input import WrittenInputRule
from .gradient_write.rule import GradientWriteRule
from .kept_history.rule import KeptHistoryRule
from .rule import Rule
from .stale_cache import StaleCacheRule

# The order in which they hear of an event, and are asked to explain an error.
RULES: list[type[Rule]] = [
    UnrecordedWriteRule,
    CollectiveRule,
    KeptHistoryRule,
    GradientWriteRule,
    StaleCacheRule,
    WrittenInputRule,
]
