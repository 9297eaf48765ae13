import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts(enabled: bool) -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the caller can finish its step and save."""
    interrupted = threading.Event()
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous = {kind: signal.signal(kind, lambda *_: interrupted.set()) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
