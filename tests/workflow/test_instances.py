"""Several workers give what one gives."""

import loky
import numpy as np
import psutil
import pytest

import sandwich_stan as ss
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.worker import Worker
from sandwich_stan.workflow.fitting import refits
from sandwich_stan.workflow.program import instances
from sandwich_stan.workflow.program.job import prepare

ROWS = 30_000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 7))])
    return {"X": x, "y": x @ np.arange(8) + rng.normal(size=ROWS) * (1 + x[:, 1] ** 2)}


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 8)
    return lambda count: monkeypatch.setenv("OMP_NUM_THREADS", str(count))


def workers():
    return [child for child in psutil.Process().children() if child.name() == "worker"]


@pytest.mark.parametrize("count", [1, 3])
def test_a_large_batch_is_shared_and_keeps_its_order(data, cores, count):
    cores(count)
    points = np.random.default_rng(1).normal(size=(50, 9)) / 10
    residuals = (data["y"] - points[:, :8] @ data["X"].T) / np.exp(points[:, 8:])
    before = workers()
    with prepare("normal_regression", data, seed=1).open() as model:
        terms, (_, gradients) = model.terms(points), model.log_density(points, prior=False)
        assert len(workers()) == len(before) + count
    assert workers() == before
    np.testing.assert_allclose(terms, -(residuals**2 + np.log(2 * np.pi)) / 2 - points[:, 8:], rtol=1e-10)
    np.testing.assert_allclose(gradients[:, :8], residuals @ data["X"] / np.exp(points[:, 8:]), rtol=1e-8)


@pytest.fixture
def started(monkeypatch):
    """One item for each worker that starts."""
    found = []
    monkeypatch.setattr(instances, "Worker", lambda *given: found.append(1) or Worker(*given))
    return found


def test_an_estimate_does_not_depend_on_the_cores(data, cores, started):
    tables = []
    for count in (1, 4):
        cores(count)
        started.clear()
        tables.append(ss.optimize("normal_regression", data).summary())
        assert len(started) == count
    np.testing.assert_allclose(*tables, rtol=1e-7)


def test_tasks_that_fill_the_cores_start_no_workers_of_their_own(data, cores, started, monkeypatch):
    cores(2)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(refits, "_FAR", 0)  # Every refit then asks for a batch.
    monkeypatch.setattr(refits, "_TASK_SECONDS", 1e6)
    ss.bootstrap("normal_regression", data, draws=21, seed=1)
    assert len(started) == 2 + 2


def test_a_point_that_another_worker_rejects_has_its_message(data, cores):
    cores(2)
    points = np.zeros((50, 9))
    points[-1, 0] = np.nan
    with prepare("normal_regression", data, seed=1).open() as model:
        assert np.isfinite(model.log_density(points)[0]).tolist() == [True] * 49 + [False]
        assert "nan" in model.last_failure


def test_a_crash_of_one_worker_ends_them_all(data, cores):
    cores(3)
    points, before = np.zeros((50, 9)), workers()
    with prepare("normal_regression", data, seed=1).open() as model:
        own = workers()
        model.terms(points)
        next(child for child in workers() if child not in own).kill()
        with pytest.raises(StanFailure, match="crashed"):
            model.terms(points)
        assert workers() == before
