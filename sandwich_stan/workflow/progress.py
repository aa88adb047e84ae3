"""Say what is going on, but only once it has taken long enough for the user to wonder."""

import contextlib
import threading
from collections.abc import Iterator

from sandwich_stan.engine.toolchain import announce

PATIENCE_SECONDS = 3.0


@contextlib.contextmanager
def stage(message: str, show_progress: bool | None) -> Iterator[None]:
    """Print `message` at once if `show_progress` is True, never if False, and otherwise after a wait."""
    timer = threading.Timer(PATIENCE_SECONDS, announce, [f"{message}."])
    if show_progress:
        announce(f"{message}.")
    elif show_progress is None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
