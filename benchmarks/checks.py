"""Simulations of `diagnose` and `compare`, through the product and real Stan.

python benchmarks/checks.py [level] [coverage] [clusters]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp

import sandwich_stan as ss
from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.information_test import information_test
from sandwich_stan.stats.optimum import maximize
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.optima import likelihood_of


def covariates(rng, rows, columns=3):
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    return X, X @ np.r_[0.7, np.full(columns - 1, 0.3)]


def normal(rng, rows):
    X, mean = covariates(rng, rows)
    return {"X": X, "y": mean + rng.normal(size=rows)}


def heteroskedastic(rng, rows):
    X, mean = covariates(rng, rows)
    return {"X": X, "y": mean + (0.5 + np.abs(X[:, 1])) * rng.normal(size=rows)}


def logistic(rng, rows):
    X, log_odds = covariates(rng, rows)
    return {"X": X, "y": rng.random(rows) < expit(log_odds)}


def poisson(rng, rows):
    X, log_mean = covariates(rng, rows)
    return {"X": X, "y": rng.poisson(np.exp(log_mean))}


def overdispersed(rng, rows):
    X, log_mean = covariates(rng, rows)
    return {"X": X, "y": rng.poisson(np.exp(log_mean) * rng.gamma(2, 0.5, rows))}


def p_value(program, data, rng):
    """The test that `diagnose` reports. It is made at the MLE and needs no draws, so none are taken."""
    with prepare(program, data, seed=1).open() as model:
        mle = maximize(likelihood_of(model, None), np.zeros(model.dimension))
        scores = slopes(model.terms, mle.point, mle.basis)
        return information_test(model.terms, mle.point, mle.basis, scores, build_design(len(scores)), rng)


def level(replications=500):
    """Percent of data sets in which the test of I = J rejects at 5%."""
    designs = {
        "normal, right": ("normal_regression", normal),
        "logistic, right": ("logistic_regression", logistic),
        "Poisson, right": ("poisson_regression", poisson),
        "Poisson, overdispersed": ("poisson_regression", overdispersed),
    }
    rng, table = np.random.default_rng(1), {}
    for name, (program, simulate) in designs.items():
        table[name] = {
            rows: 100
            * np.mean([p_value(program, simulate(rng, rows), rng) < 0.05 for _ in range(replications)])
            for rows in (200, 2000)
        }
    return pd.DataFrame(table).T


def coverage(replications=1000, diagnosed=20):
    """Percent coverage of ordinary 95% intervals at 1,000 rows: as `diagnose` predicts, and by `coverage`."""
    tables = {}
    beta, sigma = [0.7, 0.3, 0.3], np.sqrt(1.25 + np.sqrt(2 / np.pi))
    for program, simulate, truth in (
        ("poisson_regression", overdispersed, {"beta": beta}),
        ("normal_regression", heteroskedastic, {"beta": beta, "sigma": sigma}),
    ):
        rng = np.random.default_rng(2)
        fits = (ss.sample(program, simulate(rng, 1000), chains=1, seed=k) for k in range(diagnosed))
        predicted = pd.concat([fit.diagnose().coverage["coverage"] for fit in fits], axis=1)
        study = ss.coverage(
            program, partial(simulate, rows=1000), truth, replications, seed=2, chains=1, iter_sampling=500
        )
        real = study.summary().xs("unadjusted", level="method")
        tables[simulate.__name__] = 100 * pd.DataFrame(
            {
                "predicted": predicted.mean(axis=1),
                "its sd over data sets": predicted.std(axis=1),
                "real": real["coverage"],
                "its Monte Carlo SE": real["coverage_se"],
            }
        )
    return pd.concat(tables)


def clusters():
    """`compare`'s elpd beside that from sampling again without each cluster, at two seeds."""
    table = {}
    for count, spread in ((30, 0.2), (12, 0.4)):
        rng = np.random.default_rng(3)
        cluster = rng.integers(count, size=300)
        X, log_mean = covariates(rng, 300)
        y = rng.poisson(np.exp(log_mean + spread * rng.normal(size=count)[cluster]))
        prior = {"beta_prior_mean": 0, "beta_prior_sd": 2}
        fit = ss.sample("poisson_regression", {"X": X, "y": y} | prior, cluster=cluster, seed=1)
        row = ss.compare({"fit": fit}).loc["fit", ["elpd", "refitted"]].to_dict()
        for seed in (2, 3):
            row[f"refits, seed {seed}"] = 0.0
            for held in cluster == np.arange(count)[:, None]:
                refit = ss.sample("poisson_regression", {"X": X[~held], "y": y[~held]} | prior, seed=seed)
                means = np.exp(refit.stan_variable("beta", adjusted=False) @ X[held].T)
                totals = stats.poisson.logpmf(y[held], means).sum(axis=1)
                row[f"refits, seed {seed}"] += logsumexp(totals) - np.log(len(totals))
        table[f"{count} clusters"] = row
    return pd.DataFrame(table).T


if __name__ == "__main__":
    warnings.simplefilter("ignore", ss.SandwichWarning)
    for study in (level, coverage, clusters):
        if study.__name__ in sys.argv or len(sys.argv) == 1:
            print(study.__doc__, study().round(1).to_string(), sep="\n", end="\n\n", flush=True)
