"""The workers behind an open model: they keep its recent instances, and share out large batches."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.worker import Instance, Worker
from sandwich_stan.errors import DataError
from sandwich_stan.workflow.program.spheres import open_instance

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.job import Job

# Each instance of the program holds a copy of the data, and so does each worker. Large data get fewer.
_MOST_INSTANCES, _MOST_WORKERS = 6, 4
_SPARE_BYTES = 200_000_000
# A batch's work is its points times the data's bytes, where a row's own term counts for this many more.
# A million take about 0.1 ms. The clock is not asked, so that a call always runs the same way.
_BYTES_A_ROW = 200
_WORTH_SHARING = 10_000_000
# Other workers start once batches of several points have added up to this much work, and this many points.
_SEVERAL_POINTS, _STARTING_WORK, _STARTING_POINTS = 8, 300_000_000, 40


class Overrides:
    """Data that replace a worker's own, with the key by which their instance is found again."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.key = tuple((name, np.asarray(value).tobytes()) for name, value in values.items())


class _Cache:
    """One worker, and the instances that it used last."""

    def __init__(self, job: "Job", capacity: int) -> None:
        self.job, self.capacity = job, capacity
        self.worker = Worker(job.build, job.values, job.seed)
        self.instances: dict[tuple[Any, ...], Instance] = {}  # The one used last comes last.

    def get(self, overrides: Overrides) -> Instance:
        instance = self.instances.pop(overrides.key, None)
        if instance is None:
            if len(self.instances) >= self.capacity:
                self.instances.pop(next(iter(self.instances))).close()
            try:
                instance = open_instance(self.worker, overrides.values, self.job.source)
            except StanFailure as failure:
                raise DataError(
                    f"{self.job.name} rejects these data. {self.job.cite(str(failure))}"
                ) from None
        self.instances[overrides.key] = instance
        return instance


class Instances:
    """A job's instances. It starts with one worker, and adds others when large batches repay them."""

    def __init__(self, job: "Job", alone: bool) -> None:
        self._job, self._alone = job, alone
        self._bytes = sum(getattr(value, "nbytes", 0) for value in job.values.values())
        self._copies = _SPARE_BYTES // (self._bytes + 1)
        self._caches = [_Cache(job, min(_MOST_INSTANCES, max(1, self._copies)))]
        self._points_alone = 0

    def close(self) -> None:
        for cache in self._caches:
            cache.worker.close()

    def get(self, overrides: Overrides) -> Instance:
        """The instance with these data. It is valid until the next call."""
        return self._caches[0].get(overrides)

    @property
    def latest(self) -> Instance | None:
        return next(reversed(self._caches[0].instances.values()), None)

    def share(
        self, overrides: Overrides, points: np.ndarray, evaluate: Callable[[Instance, np.ndarray], Any]
    ) -> list[Any]:
        """`evaluate`, which draws no random numbers, on consecutive parts of `points`: one a worker."""
        first, count = self.get(overrides), self._workers_for(len(points))
        if count == 1:
            return [evaluate(first, points)]

        def run(cache: _Cache, part: np.ndarray) -> Any:
            instance = cache.get(overrides)
            return evaluate(instance, part), instance.last_failure

        own, *parts = np.array_split(points, count)
        with ThreadPoolExecutor(count - 1) as threads:
            try:
                others = threads.map(run, self._caches[1:], parts)
                results = [evaluate(first, own)]
                for result, failure in others:
                    results.append(result)
                    first.last_failure = failure or first.last_failure
            except BaseException:
                self.close()  # An interrupt reaches only this thread, and the others wait on their workers.
                raise
        return results

    def _workers_for(self, points: int) -> int:
        if self._alone:
            return 1
        rows = self._job.layout.rows.count if self._job.layout else 0
        work = self._bytes + _BYTES_A_ROW * rows
        if len(self._caches) == 1 and points >= _SEVERAL_POINTS and points * work >= _WORTH_SHARING:
            self._points_alone += points
            if self._points_alone >= max(_STARTING_POINTS, _STARTING_WORK / work):
                self._points_alone = 0
                for _ in range(min(_MOST_WORKERS, _allowed_cores(), self._copies + 1) - 1):
                    self._caches.append(_Cache(self._job, min(2, self._copies)))
        return max(1, min(len(self._caches), points, points * work // _WORTH_SHARING + 1))


def _allowed_cores() -> int:
    """Process pools and job schedulers set OMP_NUM_THREADS to a process's share of the cores."""
    import loky

    cores, share = int(loky.cpu_count()), os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share)) if share.isdecimal() else cores
