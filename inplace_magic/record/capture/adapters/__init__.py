"""The two ways to hear of Python's frames and lines, behind one `Tracer`."""

import sys

if sys.version_info >= (3, 12):
    from .monitoring import MonitoringMode as Mode
    from .monitoring import MonitoringTracer as Adapter
    from .monitoring import follow_new_threads, forget_other_threads
else:
    from .settrace import SetTraceMode as Mode
    from .settrace import SetTraceTracer as Adapter
    from .settrace import follow_new_threads, forget_other_threads

__all__ = ["Adapter", "Mode", "follow_new_threads", "forget_other_threads"]
