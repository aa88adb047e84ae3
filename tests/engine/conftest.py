import contextlib
import signal
import threading

import numpy as np
import psutil
import pytest

from sandwich_stan.engine import build, data

DECLARED = {
    "N": "int",
    "y": "real",
    "fail": "int",
    "cube": "real",
    "counts": "int",
    "nothing": "real",
    "z": "complex",
    "pairs": "tuple",
}


@pytest.fixture(scope="session")
def built(programs):
    return build.build((programs / "engine_types.stan").read_text())


@pytest.fixture
def values():
    """Data for engine_types.stan. No two elements are equal, so a transposition shows."""
    raw = {
        "N": 3.0,
        "y": [1, 2, 4],
        "fail": 0,
        "cube": np.arange(12).reshape(2, 2, 3) / 7,
        "counts": [[1, 2, 3], [4, 5, 6]],
        "z": [1 + 2j, 3 + 4j],
        "pairs": [(1, [0.5, np.inf]), (2.0, np.array([3, 4.5]))],
    }
    return data.stan_values(raw, DECLARED)


@pytest.fixture
def echoed():
    """What engine_types.stan writes back from `values`."""
    return {
        "cube_out": np.arange(12).reshape(2, 2, 3) / 7,
        "counts_out": [[1, 2, 3], [4, 5, 6]],
        "z_out": [[1, 2], [3, 4]],
        "pairs_out.1": [1, 2],
        "pairs_out.2": [[0.5, np.inf], [3, 4.5]],
    }


@pytest.fixture
def interrupt():
    """A context in which the main thread gets Ctrl-C once `when()` is true, and must raise it."""

    @contextlib.contextmanager
    def interrupted(when):
        over = threading.Event()

        def watch():
            while not over.wait(0.02):
                with contextlib.suppress(psutil.Error):
                    if when():
                        return signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return None

        before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Thread(target=watch).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                yield
        finally:
            over.set()
            signal.signal(signal.SIGINT, before)

    return interrupted
