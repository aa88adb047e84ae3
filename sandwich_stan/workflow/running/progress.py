"""Say what is going on, but only once it has taken long enough for the user to wonder."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from sandwich_stan.engine.toolchain import announce

_PATIENCE_SECONDS = 3.0


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook. In a log file, progress bars are only noise."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


@contextlib.contextmanager
def stage(message: str, show_progress: bool | None) -> Iterator[None]:
    """Print `message` at once if `show_progress` is True, never if False, and otherwise after a wait."""
    timer = threading.Timer(_PATIENCE_SECONDS, announce, [f"{message}."])
    if show_progress:
        announce(f"{message}.")
    elif show_progress is None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
