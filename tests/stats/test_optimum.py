import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logsumexp

from sandwich_stan.stats.ascent import climb
from sandwich_stan.stats.modes import dispersed_starts, find_modes, nearest_mode
from sandwich_stan.stats.optimum import maximize


def batched(function):
    def objective(points):
        with np.errstate(all="ignore"):
            values, gradients = zip(*map(function, points), strict=True)
        objective.calls += len(points)
        return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf), np.array(gradients, dtype=float)

    objective.calls = 0
    return objective


def linear(x, y):
    def function(theta):
        z = (y - x @ theta[:-1]) * np.exp(-theta[-1])
        return -z @ z / 2 - len(y) * theta[-1], [*(z @ x * np.exp(-theta[-1])), z @ z - len(y)]

    return batched(function)


def logistic(x, y):
    sign = 2 * y - 1
    return batched(lambda b: (-np.logaddexp(0, -sign * (x @ b)).sum(), sign * expit(-sign * (x @ b)) @ x))


def poisson(x, y):
    return batched(lambda b: (y @ x @ b - np.exp(x @ b).sum(), (y - np.exp(x @ b)) @ x))


def mixture(y):
    def function(mu):
        parts = -((y[:, None] - mu) ** 2) / 2
        total = logsumexp(parts, axis=1, keepdims=True)
        return total.sum(), (np.exp(parts - total) * (y[:, None] - mu)).sum(axis=0)

    return batched(function)


def covariates(rng, rows, columns):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", ["linear", "logistic", "poisson"])
def test_converges_from_a_random_start_whatever_the_units(family, seed):
    rng = np.random.default_rng(seed)
    x = covariates(rng, 300, 5)
    eta = x @ rng.normal(0, 0.4, 5)
    units = np.array([1, 1e-4, 1e4, *10.0 ** rng.uniform(-4, 4, 2)])
    if family == "linear":
        y = (eta + rng.normal(size=300)) * 1e5
        truth, objective = sm.OLS(y, x).fit(), linear(x * units, y)
        errors = truth.bse * np.sqrt(295 / 300)
    elif family == "logistic":
        y = rng.binomial(1, expit(eta))
        truth, objective = sm.Logit(y, x).fit(disp=0, tol=1e-13), logistic(x * units, y)
        errors = truth.bse
    else:
        y = rng.poisson(np.exp(eta))
        truth, objective = sm.Poisson(y, x).fit(disp=0, tol=1e-13), poisson(x * units, y)
        errors = truth.bse
    start = rng.uniform(-2, 2, 5 + (family == "linear"))
    if family == "poisson":
        start /= np.maximum(units, 1)  # or the value overflows
    found = maximize(objective, start)
    assert found.status == "interior"
    np.testing.assert_allclose((found.point[:5] * units - truth.params) / errors, 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(found.basis, axis=1)[:5] * units, errors, rtol=1e-6)


def test_converges_on_a_polynomial_in_calendar_years():
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 200)
    y = 0.01 * (year - 2000) ** 2 + rng.normal(size=200)
    truth = sm.OLS(y, np.vander(year - 2005, 3)).fit()
    found = maximize(linear(np.vander(year, 3), y), np.zeros(4))
    assert found.status == "interior"
    assert found.point[0] == pytest.approx(truth.params[0], rel=1e-6)
    assert np.linalg.norm(found.basis[0]) == pytest.approx(truth.bse[0] * np.sqrt(197 / 200), rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["complete", "one dummy", "reference level"])
def test_separation_is_not_an_optimum(kind, seed):
    rng = np.random.default_rng(seed)
    x = covariates(rng, 80, 3)
    y = rng.binomial(1, expit(x[:, 1]))
    if kind == "complete":
        y = (x[:, 1] + x[:, 2] > 0.3).astype(int)
    else:
        x[:, 2] = (np.arange(80) < 8) == (kind == "one dummy")
        y[:8] = 1
    assert maximize(logistic(x, y), rng.uniform(-2, 2, 3)).status == "receding"


def test_a_variance_that_wants_to_be_zero_recedes():
    def function(theta):
        variance = 1 + np.exp(2 * theta[1])
        squares = 25 + 50 * theta[0] ** 2
        slope = (squares / variance - 50) * (variance - 1) / variance
        return -squares / variance / 2 - 25 * np.log(variance), [-50 * theta[0] / variance, slope]

    found = maximize(batched(function), np.ones(2))
    assert found.status == "receding"
    assert found.direction[1] < -10 * abs(found.direction[0])


def test_the_edge_of_the_support_is_not_an_optimum():
    uniform = batched(lambda t: (-20 * np.log(t[0]), [-20 / t[0]]) if t[0] > 1.5 else (-np.inf, [np.nan]))
    assert maximize(uniform, np.array([4.0])).status == "receding"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["collinear", "duplicate", "dummy trap", "absent", "product"])
def test_unidentified_parameters_are_flat(kind, seed):
    rng = np.random.default_rng(seed)
    x = covariates(rng, 100, 4)
    y = x[:, 1] + rng.normal(size=100)
    if kind == "product":
        objective = batched(lambda t: (-50 * (t[0] * t[1] - 1) ** 2, -100 * (t[0] * t[1] - 1) * t[::-1]))
        assert maximize(objective, rng.uniform(0.5, 2, 2)).status == "flat"
        return
    x[:, 2] = x[:, 2] > 0
    x[:, 3] = {"collinear": 0.3 * x[:, 1] - x[:, 2], "duplicate": x[:, 1], "dummy trap": 1 - x[:, 2]}.get(
        kind, 0
    )
    found = maximize(linear(x, y), rng.uniform(-2, 2, 5))
    assert found.status == "flat"
    assert np.abs(found.point).max() < 1e4
    assert np.abs(x @ found.direction[:4]).max() < 1e-3 * np.abs(found.direction).max()


@pytest.mark.parametrize("seed", range(6))
def test_a_median_regression_peaks_at_a_kink(seed):
    rng = np.random.default_rng(seed)
    x = covariates(rng, 201, 3)
    y = x[:, 1] + rng.normal(size=201)
    found = maximize(batched(lambda b: (-np.abs(y - x @ b).sum(), np.sign(y - x @ b) @ x)), np.zeros(3))
    assert found.status == "kink"
    np.testing.assert_allclose(found.point, sm.QuantReg(y, x).fit(p_tol=1e-9).params, atol=1e-3)


def test_a_saddle_is_left():
    y = np.concatenate([np.linspace(-3, -1, 50), np.linspace(1, 3, 50)])
    found = maximize(mixture(y), np.zeros(2))
    assert found.status == "interior"
    np.testing.assert_allclose(np.sort(found.point), [-2, 2], atol=0.02)


def test_a_start_outside_the_support_fails():
    assert maximize(batched(lambda t: (-np.inf, [np.nan])), np.zeros(1)).status == "failed"


def test_a_refit_from_a_known_basis_takes_few_gradients():
    rng = np.random.default_rng(1)
    x = covariates(rng, 2000, 20)
    y = rng.poisson(np.exp(0.3 * x[:, 1]))
    first = maximize(poisson(x, y), np.zeros(20))
    objective = poisson(x[:1900], y[:1900])
    end = climb(objective, first.point, first.basis)
    assert end.last_step is not None
    assert objective.calls < 15
    np.testing.assert_allclose(end.position, sm.Poisson(y[:1900], x[:1900]).fit(disp=0).params, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_switched_labels_are_found(seed):
    rng = np.random.default_rng(seed)
    objective = mixture(rng.normal(size=400) + rng.choice([-1, 3], 400))
    first = maximize(objective, np.array([-1.0, 1.0]))
    modes = find_modes(objective, [first], dispersed_starts(objective, first, 400, 6, rng))
    assert len(modes) == 2
    np.testing.assert_allclose(modes[0].point, modes[1].point[::-1], atol=1e-6)
    assert list(nearest_mode(np.array([modes[1].point + 0.1, modes[0].point - 0.1]), modes)) == [1, 0]


def test_one_mode_is_found_once_and_cheaply():
    rng = np.random.default_rng(0)
    x = covariates(rng, 5000, 20)
    objective = logistic(x, rng.binomial(1, expit(x[:, 1])))
    first = maximize(objective, np.zeros(20))
    objective.calls = 0
    assert len(find_modes(objective, [first], dispersed_starts(objective, first, 5000, 6, rng))) == 1
    assert objective.calls < 120
