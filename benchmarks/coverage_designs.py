"""The single-level designs of the coverage study. Each simulator makes one data set from a NumPy generator.

A design without a `truth` has its pseudo-true parameter found by `ss.coverage`, from pooled data sets.
"""

from functools import partial
from pathlib import Path

import numpy as np
from coverage_runner import Scenario
from scipy.signal import lfilter
from scipy.stats import norm

BETA = np.array([1.0, 0.5])
MEDIAN_REGRESSION = Path(__file__).parent / "programs" / "median_regression.stan"
PANEL_LEVELS = np.linspace(-2, 2, 20)


def linear(x, noise, **labels):
    return {"X": np.column_stack([np.ones(len(x)), x]), "y": BETA[0] + BETA[1] * x + noise, **labels}


def known(sigma=1.0):
    return {"beta": BETA, "sigma": sigma}


def right(rows, rng):
    return linear(rng.normal(size=rows), rng.normal(size=rows))


def heteroskedastic(rows, rng):
    x = rng.normal(size=rows)
    return linear(x, rng.normal(size=rows) * np.sqrt(0.2 + 0.8 * x**2))


def skewed_covariate(rng):
    x = rng.lognormal(0, 0.8, 100) / np.exp(0.64)  # Its mean square is 1.
    return linear(x, rng.normal(size=100) * np.sqrt(0.5 + 0.5 * x**2))


def overdispersed(rng):
    x = rng.normal(size=200)
    return {**linear(x, 0.0), "y": rng.poisson(np.exp(BETA[0] + BETA[1] * x) * rng.gamma(1.5, 1 / 1.5, 200))}


def wrong_link(rng):
    x = rng.normal(size=200)
    chance = 0.1 + 0.8 * (1 - np.exp(-np.exp(-0.5 + 1.5 * x)))
    return {**linear(x, 0.0), "y": (rng.random(200) < chance).astype(int)}


def unequal_groups(count, mean_size):
    """The largest cluster is about seven times the smallest."""
    sizes = np.exp(np.linspace(0, 2, count))
    return np.repeat(np.arange(count), np.round(mean_size * sizes / sizes.mean()).astype(int))


def shared_by(groups, shares, rng):
    """Standard normal values, with the given shares of their variance common to each grouping."""
    parts = [np.sqrt(s) * rng.normal(size=g.max() + 1)[g] for g, s in zip(groups, shares, strict=True)]
    return sum(parts) + np.sqrt(1 - sum(shares)) * rng.normal(size=len(groups[0]))


def clustered(count, mean_size, rng):
    group = unequal_groups(count, mean_size)
    return linear(shared_by([group], [0.5], rng), shared_by([group], [0.4], rng), group=group)


def clustered_counts(rng):
    group = unequal_groups(50, 6)
    x, frailty = shared_by([group], [0.5], rng), rng.gamma(3, 1 / 3, 50)[group]
    return {**linear(x, 0.0, group=group), "y": rng.poisson(np.exp(BETA[0] + BETA[1] * x) * frailty)}


def two_way(rng):
    firm, year = np.divmod(np.arange(300), 15)
    x, noise = (shared_by([firm, year], [0.25, 0.25], rng) for _ in range(2))
    return linear(x, noise, firm=firm, year=year)


def autocorrelated(rng):
    x, noise = lfilter([0.8], [1, -0.6], rng.normal(size=(2, 250)))[:, 50:]
    return linear(x, noise)


def survey(rng):
    """Rows with large errors are sampled more often, so the unweighted fit is biased."""
    x, noise, stratum = rng.normal(size=1000), rng.normal(size=1000), np.arange(1000) % 4
    chance = (0.6 + 0.25 * stratum) * (0.08 + 0.3 * norm.cdf(noise * (1 + 0.5 * x)))
    kept = rng.random(1000) < chance
    return linear(x[kept], noise[kept], weight=1 / chance[kept], stratum=stratum[kept])


def strong_prior(rng):
    """The prior on the slope is as precise as the model takes the data to be, and one of its sds off."""
    return {
        **heteroskedastic(100, rng),
        "beta_prior_mean": [0.0, BETA[1] + 0.1],
        "beta_prior_sd": [10.0, 0.1],
    }


def panel(rng):
    group = np.repeat(np.arange(20), 6)
    x = PANEL_LEVELS[group] / 2 + rng.normal(size=120)
    y = PANEL_LEVELS[group] + BETA[1] * x + rng.normal(size=120)
    y += 0.7 * rng.normal(size=20)[group] * (x - PANEL_LEVELS[group] / 2)
    return {"X": np.column_stack([x, np.eye(20)[group]]), "y": y, "group": group}


def median(rng):
    x = rng.normal(size=200)
    noise = (rng.exponential(size=200) - np.log(2)) * np.sqrt(0.2 + 0.8 * x**2)
    return {**linear(x, noise), "N": 200, "K": 2}


NORMAL, POISSON, GROUPED = "normal_regression", "poisson_regression", {"cluster": "group"}

SCENARIOS = [
    Scenario("Right model, 100 rows", NORMAL, partial(right, 100), truth=known()),
    Scenario("Right model, 1,000 rows", NORMAL, partial(right, 1000), truth=known()),
    Scenario("Heteroskedastic, 30 rows", NORMAL, partial(heteroskedastic, 30), truth=known()),
    Scenario("Heteroskedastic, lognormal covariate, 100 rows", NORMAL, skewed_covariate, truth=known()),
    Scenario("Overdispersed counts, 200 rows", POISSON, overdispersed, truth={"beta": BETA}),
    Scenario("Wrong link, 200 rows", "logistic_regression", wrong_link),
    Scenario("10 unequal clusters", NORMAL, partial(clustered, 10, 15), GROUPED, known()),
    Scenario("50 unequal clusters of counts", POISSON, clustered_counts, GROUPED, {"beta": BETA}),
    Scenario("Two-way clusters, 20 by 15", NORMAL, two_way, {"cluster": ["firm", "year"]}, known()),
    Scenario("Autocorrelation 0.6, 200 periods", NORMAL, autocorrelated, {"lags": "auto"}, known()),
    Scenario(
        "Informative weights, 4 strata", NORMAL, survey, {"weights": "weight", "strata": "stratum"}, known()
    ),
    Scenario("Strong prior one sd off, 100 rows", NORMAL, strong_prior, truth=known()),
    Scenario("Fixed effects, 20 clusters of 6", NORMAL, panel, GROUPED, {"beta[1]": BETA[1]}),
    Scenario("Median regression, 200 rows", MEDIAN_REGRESSION, median, truth={"beta": BETA}),
]
