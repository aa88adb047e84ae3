import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sandwich_stan as ss
from sandwich_stan.errors import EstimationError, OptionError


def twice_the_sd(rng):
    return {"y": 3 + 2 * rng.normal(size=200)}


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def test_data_of_twice_the_assumed_sd():
    study = ss.coverage("normal_location", twice_the_sd, {"theta": 3.0}, 80, seed=1)
    table = study.summary().loc["theta"]
    np.testing.assert_allclose(table["width"], np.array([1, 2, 2]) * 3.92 / 200**0.5, rtol=0.03)
    assert table.loc["unadjusted", "coverage"] == pytest.approx(0.673, abs=0.14)
    assert table.loc["default", "coverage"] > 0.87
    assert table.loc["unadjusted", "coverage_se"] == pytest.approx(0.052, abs=0.006)
    assert "unadjusted" in repr(study)
    assert "<table" in study._repr_html_()


def test_the_pseudo_true_parameter_is_found_by_pooling(threads):
    def curved(rng):
        x = rng.uniform(0, 1, 60)
        return {"X": np.column_stack([np.ones(60), x]), "y": x**2 + 0.1 * rng.normal(size=60)}

    truth = ss.coverage("normal_regression", curved, replications=2, seed=1, executor=threads).truth
    # The best line through x^2 on [0, 1] is x - 1/6, and misses it by 1/180 in mean square.
    errors = truth["value"] - [-1 / 6, 1, (0.01 + 1 / 180) ** 0.5]
    assert (np.abs(errors) < 3.5 * truth["se"]).all()
    assert truth.loc["beta[2]", "se"] == pytest.approx(0.0062, rel=0.25)


def test_an_interrupted_study_resumes_on_another_executor(tmp_path, threads):
    from distributed import Client, LocalCluster

    path, calls, both = tmp_path / "study.jsonl", [], threading.Barrier(2)

    def study(simulate, **options):
        return ss.coverage("normal_location", simulate, {"theta": 3}, 8, **options)

    def interrupted(rng):
        if path.exists() and path.read_text().count("\n") > 2:
            raise KeyboardInterrupt
        for waiting in [threads.submit(both.wait) for _ in range(2)]:  # Lets earlier replications finish.
            waiting.result()
        return twice_the_sd(rng)

    def counted(rng):
        calls.append(1)
        return twice_the_sd(rng)

    with pytest.raises(KeyboardInterrupt):
        study(interrupted, seed=2, checkpoint=path, executor=threads)
    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        resumed = study(counted, checkpoint=path, executor=client.get_executor())
    assert 1 < len(calls) < 8
    np.testing.assert_array_equal(resumed.intervals, study(twice_the_sd, seed=2, executor=threads).intervals)


def test_an_unguarded_script_with_a_lambda_runs_once(tmp_path):
    script = tmp_path / "study.py"
    script.write_text(
        "import sandwich_stan as ss\nprint('started')\n"
        "study = ss.coverage('normal_location', lambda rng: {'y': rng.normal(size=50)}, {'theta': 0}, 4)\n"
        "print(len(study.intervals))\n"
    )
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert ran.stdout.split() == ["started", "4"], ran.stderr


def test_refused_replications_are_counted(threads):
    def sometimes_constant(rng):
        return {"y": rng.normal(size=30) * (rng.random() < 0.6)}

    with pytest.warns(ss.SandwichWarning, match="of 10 replications were refused.*no variation"):
        study = ss.coverage("normal_location", sometimes_constant, {"theta": 0}, 10, seed=1, executor=threads)
    assert (study.summary()["replications"] == 10 - len(study.failures)).all()
    with pytest.raises(EstimationError, match="Every replication"):
        ss.coverage("normal_location", lambda rng: {"y": np.ones(30)}, {"theta": 1}, 2, executor=threads)


@pytest.mark.parametrize("truth", [{"theta": 3}, None])
def test_a_stratum_of_one_unit_ends_only_its_own_replication(threads, truth):
    def survey(rng):
        lonely.append(len(lonely) < 2 or rng.random() < 0.2)
        return twice_the_sd(rng) | {"region": np.arange(200) < (1 if lonely[-1] else 100)}

    lonely = []
    with pytest.warns(ss.SandwichWarning, match="of 8 replications were refused.*one sampling unit"):
        study = ss.coverage("normal_location", survey, truth, 8, strata="region", seed=3, executor=threads)
    assert sorted(study.failures) == np.flatnonzero(lonely[-8:]).tolist() != []
    assert study.truth.loc["theta", "value"] == pytest.approx(3, abs=0.05)
    assert study.summary().loc[("theta", "default"), "width"] == pytest.approx(2 * 3.92 / 200**0.5, rel=0.1)


def test_data_that_the_program_refuses_end_only_their_own_replication(threads):
    def counts(rng):
        y = rng.poisson(3, 100)
        return {"X": np.ones((100, 1)), "y": [y, y, y + 0.5, -y][rng.integers(4)]}

    with pytest.warns(ss.SandwichWarning, match="replications were refused"):
        study = ss.coverage("poisson_regression", counts, {"beta": [np.log(3)]}, 12, seed=1, executor=threads)
    assert len(set(study.failures.values())) > 1
    kept = np.delete(study.intervals, list(study.failures), axis=0)
    np.testing.assert_allclose(kept[:, :, 1], np.log(3), atol=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"truth": {"mu": 1}}, "'mu', which the program lacks"),
        ({"truth": {"theta": [1, 2]}}, "shape"),
        ({"truth": {"theta": [1, [2, 3]]}}, "shape"),
        ({"checkpoint": 3}, "checkpoint is 3"),
        ({"cluster": "clinic"}, "not a key"),
        ({"truth": 3.0}, "Give a mapping"),
        ({"simulate": {"y": [1.0]}}, "Give a function"),
        ({"simulate": lambda rng: [1.0]}, "returned a list"),
        ({"replications": 0}, "replications"),
        ({"correction": "none"}, "takes no correction"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(OptionError, match=message):
        ss.coverage("normal_location", **{"simulate": twice_the_sd, **arguments})
