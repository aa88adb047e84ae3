"""Run many tasks on a `concurrent.futures.Executor`, with progress."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from numbers import Integral
from typing import Any, TypeVar

import loky
from tqdm.auto import tqdm

from sandwich_stan.errors import OptionError
from sandwich_stan.workflow.running.progress import is_watched

Key = TypeVar("Key")

# Work that ends sooner shows no progress bar, unless one was asked for.
_QUIET_SECONDS = 3.0

# Each process has a core to itself, and these matrices are small.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def local_cores() -> int:
    """The cores that this process may use, which in a container can be fewer than the machine's."""
    return int(loky.cpu_count())


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise OptionError(
            f"executor is a {type(executor).__name__}, but must be a concurrent.futures.Executor. "
            "For Dask, give client.get_executor()."
        )


def check_count(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{option} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def or_local_threads(executor: Executor | None) -> contextlib.AbstractContextManager[Executor]:
    """The user's executor, which stays open, or a thread a core: for tasks that mostly wait for Stan."""
    return ThreadPoolExecutor(local_cores()) if executor is None else contextlib.nullcontext(executor)


def or_local_processes(executor: Executor | None) -> contextlib.AbstractContextManager[Executor]:
    """The user's executor, or a process a core. Loky's processes do not run the user's script again."""
    if executor is None:
        return loky.ProcessPoolExecutor(local_cores(), env=_ONE_THREAD)
    return contextlib.nullcontext(executor)


def run_tasks(
    executor: Executor,
    function: Callable[..., Any],
    tasks: Iterable[tuple[Key, tuple[Any, ...]]],
    ahead: int,
    receive: Callable[[Key, Any], None],
) -> None:
    """Call `function` with each task's arguments, and `receive` with its key and result, as they finish.

    Tasks are drawn from the iterable only `ahead` at a time. On any error, those that wait are cancelled.
    """
    pending: dict[Future[Any], Key] = {}

    def collect(timeout: float | None) -> None:
        for future in wait(pending, timeout, FIRST_COMPLETED).done:
            receive(pending.pop(future), future.result())

    try:
        for key, arguments in tasks:
            pending[executor.submit(function, *arguments)] = key
            collect(None if len(pending) >= ahead else 0)
        while pending:
            collect(None)
    finally:
        for future in pending:
            future.cancel()


@contextlib.contextmanager
def progress_bar(title: str, done: int, total: int, show: bool | None) -> Iterator[Callable[[int], Any]]:
    """Yields a function that counts finished items. By default the bar appears only if the work is long."""
    delay = 0 if show else _QUIET_SECONDS
    with tqdm(
        desc=title,
        initial=done,
        total=total,
        disable=not (is_watched() if show is None else show),
        delay=delay,
        file=sys.stderr,
    ) as bar:
        yield bar.update
