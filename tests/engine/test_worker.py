import gc
import os
import signal
import threading

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sandwich_stan import SandwichError
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.worker import Worker

PARAMETERS = ["mu", "sigma", "t.1", "t.2", "c"]
POINTS = np.random.default_rng(1).uniform(-1, 1, (5, 12))
REJECTED_SECOND = np.array([[0.0] * 12, [2.0] * 12, [0.5] * 12])


@pytest.fixture
def worker(built, values):
    with Worker(built, values, seed=3) as worker:
        yield worker


def density(x, y, jacobian, constants):
    """engine_types.stan's log density. Its coordinates are mu, sigma, t[1], t[2] and c."""
    logs, normals = x[[1, 2, 5]], x[[3, 4, 6, 7, 8, 9, 10, 11]]
    value = -0.5 * np.sum((y - x[0]) ** 2) - 0.5 * len(y) * np.log(2 * np.pi)
    value -= np.exp(logs) @ [2, 1, 1] + 0.5 * normals @ normals
    return value + jacobian * logs.sum() + constants * np.log(2)


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("jacobian", [False, True])
def test_log_density_and_gradient_match_the_formula(worker, values, jacobian, constants):
    def truth(x):
        return density(x, values["y"], jacobian, constants)

    instance = worker.instance({})
    found, gradients = instance.log_density(POINTS, jacobian=jacobian, constants=constants)
    alone, nothing = instance.log_density(POINTS, jacobian=jacobian, constants=constants, gradient=False)
    assert_allclose(found, [truth(x) for x in POINTS], rtol=1e-13)
    assert_allclose(alone, found, rtol=1e-13)
    assert nothing.shape == (5, 0)
    complex_steps = [[truth(x + 1e-20j * step).imag * 1e20 for step in np.eye(12)] for x in POINTS]
    assert_allclose(gradients, complex_steps, rtol=1e-12)


def test_every_kind_of_data_arrives_unchanged(worker, echoed):
    instance = worker.instance({})
    for name, expected in echoed.items():
        written = instance.write(POINTS[:1], [name])
        assert_array_equal(written.reshape(instance.variables[name].shape, order="F"), expected)


def test_columns_come_in_the_order_asked_for_from_any_block(worker):
    instance = worker.instance({})
    assert [instance.variables[name].block for name in ("c", "variance", "draw")] == [0, 1, 2]
    written = instance.write(POINTS, ["pairs_out.1", "variance", "t.2", "mu"])
    expected = [np.tile([1, 2], (5, 1)), np.exp(2 * POINTS[:, [1]]), POINTS[:, [3, 6, 4, 7, 0]]]
    assert_allclose(written, np.hstack(expected))


def test_unconstrain_inverts_write_and_marks_broken_constraints(worker):
    instance = worker.instance({})
    constrained = instance.write(POINTS, PARAMETERS)
    constrained[2, 1] = -1
    points = instance.unconstrain(constrained)
    assert np.isnan(points[2]).all()
    assert "-1" in instance.last_failure
    assert_allclose(np.delete(points, 2, axis=0), np.delete(POINTS, 2, axis=0))
    assert len(instance.unconstrained_names()) == instance.dimension == 12


def test_overrides_belong_to_one_instance(worker, values):
    other = worker.instance({"N": 2, "y": np.array([7, 9]), "z": np.array([5j, 6])})  # ints for reals
    plain = worker.instance({})
    for instance, y in ((other, np.array([7, 9])), (plain, values["y"])):
        assert_allclose(instance.log_density(POINTS, jacobian=False)[0][0], density(POINTS[0], y, 0, 0))
    assert other.write(POINTS[:1], ["z_out"]).tolist() == [[0, 6, 5, 0]]
    other.close()
    assert plain.write(POINTS[:1], ["z_out"]).tolist() == [[1, 3, 2, 4]]


@pytest.mark.parametrize("nothing", [np.empty((3, 0, 2)), np.empty(0), [], np.empty((0, 5), int)])
def test_a_variable_of_size_zero_may_be_empty_in_any_shape(worker, nothing):
    instance = worker.instance({"nothing": nothing, "N": 0, "y": []})
    assert_allclose(instance.log_density(POINTS, jacobian=False)[0][0], density(POINTS[0], np.empty(0), 0, 0))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fail": 1}, r"transformed data fails \(in 'program.stan', line 20"),
        ({"N": 4}, r"name=y.*declared=\(4\); dims found=\(3\)"),
        ({"N": 2.5}, "non-int values.*name=N"),
        ({"nothing": np.ones(2)}, "name=nothing"),
        ({"pairs": [{"1": 1, "2": [1, 2]}, {"1": 1}]}, "pairs"),
    ],
)
def test_stan_rejects_data_in_its_own_words_and_the_worker_lives_on(worker, overrides, message):
    with pytest.raises(StanFailure, match=message):
        worker.instance(overrides)
    assert worker.instance({}).dimension == 12


def test_missing_data_are_named(built, values):
    del values["counts"]
    with Worker(built, values, 1) as worker, pytest.raises(StanFailure, match=r"does not exist.*name=counts"):
        worker.instance({})


def test_a_rejected_point_spoils_only_its_own_row(worker):
    instance = worker.instance({"fail": 2})
    found, gradients = instance.log_density(REJECTED_SECOND, jacobian=True)
    assert np.isneginf(found).tolist() == np.isnan(gradients).any(axis=1).tolist() == [False, True, False]
    assert "the model fails at 2" in instance.last_failure
    instance = worker.instance({"fail": 3})
    assert_array_equal(instance.write(REJECTED_SECOND, ["mu", "draw"])[:, 0], [0, np.nan, 0.5])
    assert_array_equal(instance.write(REJECTED_SECOND, ["mu"])[:, 0], [0, 2, 0.5])  # that block is not run
    assert instance.last_failure == ""


def test_random_numbers_follow_the_seed_and_differ_between_points(worker):
    instance = worker.instance({})
    first, again, other = (instance.write(np.zeros((2000, 12)), ["draw"], seed)[:, 0] for seed in (3, 3, 4))
    assert_array_equal(first, again)
    assert len({*first, *other, instance.write(POINTS[:1], ["noise_out"]).item()}) == 4001
    assert abs(first.std() - 1) < 0.06


def test_printing_reaches_neither_the_replies_nor_the_terminal(worker, capfd):
    quiet, loud = (worker.instance({"fail": k}).log_density(POINTS, jacobian=True)[0] for k in (0, 5))
    assert_array_equal(quiet, loud)
    assert capfd.readouterr() == ("", "")


def test_batches_may_be_empty_or_larger_than_a_pipe(worker):
    instance = worker.instance({})
    assert instance.log_density(np.empty((0, 12)), jacobian=True)[1].shape == (0, 12)
    assert instance.write(POINTS, []).shape == (5, 0)
    many = np.tile(POINTS, (10_000, 1))
    assert_array_equal(instance.write(many, ["mu"]), many[:, :1])
    with pytest.raises(ValueError, match=r"\(k, 12\)"):
        instance.write(POINTS[:, :3], ["mu"])


def test_a_crash_is_an_error_and_leaves_no_process(worker):
    instance = worker.instance({"fail": 6})  # never returns
    threading.Timer(0.2, os.kill, (worker.pid, signal.SIGKILL)).start()
    with pytest.raises(StanFailure, match=r"crashed \(Killed"):
        instance.log_density(POINTS, jacobian=True)
    assert not psutil.pid_exists(worker.pid)
    with pytest.raises(SandwichError, match="has ended"):
        instance.write(POINTS, ["mu"])


def test_an_interrupt_leaves_no_process(worker, interrupt):
    instance = worker.instance({"fail": 6})
    with interrupt(when=lambda: sum(psutil.Process(worker.pid).cpu_times()[:2]) > 0.1):
        instance.log_density(POINTS, jacobian=True)
    assert not psutil.pid_exists(worker.pid)


def test_a_forgotten_worker_is_ended(built, values):
    pid = Worker(built, values, 1).pid
    gc.collect()
    assert not psutil.pid_exists(pid)
