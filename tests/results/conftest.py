"""One real result of each kind, all from the same program and data."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest

import sandwich_stan as ss

# 130 draws a chain, so that blocks of draws straddle the two chains.
SAMPLING = {"chains": 2, "iter_sampling": 130, "seed": 4, "show_progress": False}


def quietly(call, *arguments, **options):
    """Chains this short draw warnings, which the results keep."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.SandwichWarning)
        return call(*arguments, **options)


@pytest.fixture(scope="session")
def program(programs):
    return programs / "results_shapes.stan"


@pytest.fixture(scope="session")
def data():
    """300 rows in 50 clinics. Those with awkward names have the largest effects, so tables name them."""
    rng = np.random.default_rng(8)
    names = np.array(["<script>alert(1)</script>", "=1+1", r"$\nocommand$", *(f"é{k}" for k in range(47))])
    clinic = np.repeat(np.arange(50), 6)
    effects = np.concatenate([[3.5, -3.5, 3.5], rng.normal(size=47)])
    X = np.column_stack([np.ones(300), rng.normal(size=(300, 5))])
    y = X @ np.array([10, 20, 30, 40, 50, 60]) + effects[clinic] + rng.normal(size=300)
    return {"N": 300, "X": X, "y": y, "largest_variance": 1e6, "clinic": names[clinic]}


@pytest.fixture(scope="session")
def refit(program, data):
    """Sample again, with some of the data changed."""
    return lambda **changes: quietly(ss.sample, program, data | changes, cluster="clinic", **SAMPLING)


@pytest.fixture(scope="session")
def fit(refit):
    return refit()


@pytest.fixture(scope="session")
def estimate(program, data):
    return quietly(ss.optimize, program, data, correction="none")


@pytest.fixture(scope="session")
def tempered(program, data):
    return quietly(ss.temper, program, data, eta=0.7, cluster="clinic", **SAMPLING)


@pytest.fixture(scope="session")
def bootstrapped(program, data):
    return quietly(ss.bootstrap, program, data, draws=120, cluster="clinic", seed=4)


@pytest.fixture(scope="session")
def multilevel(programs):
    rng = np.random.default_rng(2)
    group = np.repeat(np.arange(30), 8)
    X = np.column_stack([np.ones(240), rng.normal(size=240)])
    y = X @ [1, 2] + rng.normal(size=30)[group] + rng.normal(size=240)
    given = {"N": 240, "K": 2, "X": X, "y": y, "form": 1, "fixed_scale": 1, "J": 30, "group": group + 1}
    absent = {"L": 0, "level": np.zeros(240, dtype=int), "S": 0, "B": np.empty((240, 0))}
    return quietly(
        ss.sample, programs / "mixed_effects.stan", given | absent, **SAMPLING | {"iter_sampling": 400}
    )


@pytest.fixture(params=["fit", "tempered", "bootstrapped", "multilevel"])
def result(request):
    """Each kind of result that holds draws."""
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
