import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts(enabled: bool) -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the caller can finish its step and save.

    One that the caller did not act on becomes a `KeyboardInterrupt` after the block. A second Ctrl-C does not wait.
    """
    interrupted, received = threading.Event(), set[int]()
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(kind: int, _: object) -> None:
        if kind == signal.SIGINT and kind in received:
            raise KeyboardInterrupt
        received.add(kind)
        interrupted.set()

    previous = {kind: signal.signal(kind, note) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
