import os
import tempfile

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sandwich_stan.engine import runs
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.worker import Worker
from sandwich_stan.errors import OptionError

SHORT = {"chains": 2, "iter_warmup": 200, "iter_sampling": 300, "seed": 3}


def chains_running(built):
    children = psutil.Process().children()
    return [child for child in children if child.cmdline()[:1] == [str(built.executable)]]


def test_cmdstan_and_the_worker_see_the_same_program_and_data(built, values, echoed):
    draws = runs.sample(built, values, **SHORT)
    for name, expected in echoed.items():
        assert_array_equal(draws.variables[name][1, 7], expected)
    with Worker(built, values, seed=3) as worker:
        instance = worker.instance({})
        names = [name for name, variable in instance.variables.items() if variable.block == 0]
        points = instance.unconstrain(
            np.hstack([draws.variables[n][1].reshape(300, -1, order="F") for n in names])
        )
        assert_allclose(
            instance.log_density(points, jacobian=True)[0], draws.sample_stats["lp__"][1], rtol=1e-13
        )
        assert instance.write(points[:1], ["noise_out"]).item() == draws.variables["noise_out"][1, 0]
    assert abs(draws.variables["mu"].mean() - 7 / 3) < 0.1
    assert (draws.seed, draws.significant_figures) == (3, 18)


def test_a_run_repeats_from_its_seed_and_leaves_nothing_behind(built, values, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    environment = dict(os.environ)
    first, again = (runs.sample(built, values, **SHORT).variables["mu"] for _ in range(2))
    assert_array_equal(first, again)
    assert not np.isin(first[0], first[1]).any()
    assert (list(tmp_path.iterdir()), dict(os.environ), capfd.readouterr()) == ([], environment, ("", ""))


def test_progress_stays_off_standard_output(built, values, capfd):
    runs.sample(built, values, show_progress=True, **SHORT)
    out, err = capfd.readouterr()
    assert out == ""
    assert "chain 2" in err


@pytest.mark.parametrize("jacobian", [False, True])
def test_optimize_finds_the_mean(built, values, jacobian):
    found = runs.optimize(built, values, jacobian=jacobian, seed=1)
    assert_allclose([found["mu"], found["sigma"]], [7 / 3, 0.5 * jacobian], atol=1e-3)
    assert found["t.2"].shape == (2, 2)


@pytest.mark.parametrize(
    ("fail", "message"), [(1, "transformed data fails.*line 20"), (4, "always fails.*line 33")]
)
def test_failures_keep_stans_message(built, values, fail, message):
    with pytest.raises(StanFailure, match=message):
        runs.sample(built, values | {"fail": fail}, **SHORT)
    assert runs.optimize(built, values | {"fail": fail}, jacobian=True, seed=1) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iter_samples": 5}, "Did you mean iter_sampling"),
        ({"chains": 0}, "found 0"),
        ({"adapt_delta": 2}, "found 2"),
    ],
)
def test_bad_arguments_are_named(built, values, arguments, message):
    with pytest.raises(OptionError, match=message):
        runs.sample(built, values, **arguments)


def test_a_timeout_is_an_error(built, values):
    with pytest.raises(StanFailure, match="timed out"):
        runs.sample(built, values | {"fail": 6}, chains=1, timeout=0.2)


def test_an_interrupt_ends_running_and_waiting_chains(built, values, interrupt):
    with interrupt(when=lambda: len(chains_running(built)) == 2):
        runs.sample(built, values | {"fail": 6}, chains=4, parallel_chains=2)
    assert chains_running(built) == []
