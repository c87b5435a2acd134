"""One module or folder for each kind of finding, with its detection, its card and its edits."""

from .alias_write.expanded import ExpandedRule
from .alias_write.kept import KeptNameRule
from .alias_write.loads import LoadedTwiceRule
from .alias_write.optimizers import SharedOptimizerStateRule
from .alias_write.raised import RaisedOnValuesRule
from .alias_write.state import SharedStateRule
from .alias_write.stored import StoredDataRule
from .argument_write import ArgumentWriteRule
from .gradient_cut.collectives import CollectiveRule
from .gradient_cut.unrecorded import UnrecordedWriteRule
from .gradient_cut.written_input import WrittenInputRule
from .gradient_write.rule import GradientWriteRule
from .inference_write import InferenceWriteRule
from .kept_history.rule import KeptHistoryRule
from .leaf_write import LeafWriteRule
from .lost_write.dropped import DroppedResultRule
from .lost_write.fresh_dicts import FreshDictRule
from .lost_write.repeated import RepeatedIndexRule
from .lost_write.temporaries import TemporaryRule
from .overlap_write import OverlapWriteRule
from .protected_write import ProtectedWriteRule
from .rebound_parameter.gradients import MissingGradientRule
from .rebound_parameter.optimizers import LeftOutRule
from .refused_write.rule import RefusedWriteRule
from .rule import Rule
from .saved_overwritten.rule import SavedOverwrittenRule
from .silent_overwrite import SilentOverwriteRule
from .stale_cache import StaleCacheRule
from .view_write import ViewWriteRule

# The order in which they hear of an event, and are asked to explain an error.
RULES: list[type[Rule]] = [
    SavedOverwrittenRule,
    SilentOverwriteRule,
    LeafWriteRule,
    ViewWriteRule,
    OverlapWriteRule,
    InferenceWriteRule,
    UnrecordedWriteRule,
    CollectiveRule,
    KeptNameRule,
    ArgumentWriteRule,
    SharedStateRule,
    SharedOptimizerStateRule,
    LoadedTwiceRule,
    ExpandedRule,
    StoredDataRule,
    TemporaryRule,
    DroppedResultRule,
    RepeatedIndexRule,
    FreshDictRule,
    MissingGradientRule,
    LeftOutRule,
    KeptHistoryRule,
    GradientWriteRule,
    StaleCacheRule,
    WrittenInputRule,
    RefusedWriteRule,
    RaisedOnValuesRule,
    ProtectedWriteRule,
]
