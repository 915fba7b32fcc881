"""Background threads that are stopped and joined before the interpreter shuts down."""

import threading
import time
from collections.abc import Callable

_SHUTDOWN_TIMEOUT = 20
_SHUTDOWN_THREAD_NAME = "scenefind-shutdown"


class BackgroundThread(threading.Thread):
    """A daemon thread that runs `target(stop_event)`. `target` must return soon after the event is set.

    At exit the thread is stopped and joined, because interpreter shutdown crashes a thread that is in native code. A
    thread that exceeds `_SHUTDOWN_TIMEOUT` seconds is blocked on a socket or a child process, where that is harmless.
    """

    def __init__(self, name: str, target: Callable[[threading.Event], None]) -> None:
        self.stop_event = threading.Event()
        super().__init__(target=target, args=[self.stop_event], name=name, daemon=True)

    def start(self) -> None:
        super().start()
        if all(thread.name != _SHUTDOWN_THREAD_NAME for thread in threading.enumerate()):
            # Python joins this thread before it runs `atexit` hooks. A hook is too late: one frees spaCy's BLAS.
            threading.Thread(target=_stop_threads_at_exit, name=_SHUTDOWN_THREAD_NAME, daemon=False).start()

    def stop(self) -> None:
        """Set the stop event, without waiting for the thread."""
        self.stop_event.set()


def stop_background_threads() -> None:
    """Stop every `BackgroundThread`, and wait up to `_SHUTDOWN_TIMEOUT` seconds for them to exit."""
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
    while time.monotonic() < deadline:
        running_threads = [
            thread for thread in threading.enumerate() if isinstance(thread, BackgroundThread) and thread.is_alive()
        ]
        if not running_threads:
            return
        for thread in running_threads:
            thread.stop()
        running_threads[0].join(deadline - time.monotonic())


def _stop_threads_at_exit() -> None:
    threading.main_thread().join()
    stop_background_threads()
