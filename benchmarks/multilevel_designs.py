"""Simulated data for programs/mixed_model.stan, and their pseudo-true parameters.

Each design has an intercept, a covariate that varies within groups, and one that varies between them.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

PROGRAM = Path(__file__).parent / "programs" / "mixed_model.stan"
NORMAL, LOGISTIC, POISSON = 1, 2, 3
BETA = np.array([0.5, 0.5, 0.3])
CURVE = np.array([1.0, -1.2, 0.6, 0.9, -0.3, 0.5])


def skewed(rng, size):
    return rng.exponential(size=size) - 1


def _data(family, covariates, outcome, group=None, level=None, basis=None, centred=False):
    rows = len(outcome)
    basis = np.zeros((rows, 0)) if basis is None else basis
    data = {"N": rows, "K": covariates.shape[1], "X": covariates, "family": family, "centred": int(centred)}
    for count, name, codes in (("J", "group", group), ("L", "level", level)):
        data[count] = 0 if codes is None else int(codes.max()) + 1
        data[name] = np.ones(rows, dtype=int) if codes is None else codes + 1
    data["y"] = outcome if family == NORMAL else np.zeros(0)
    data["events"] = np.zeros(0, dtype=int) if family == NORMAL else outcome.astype(int)
    return data | {"S": basis.shape[1], "B": basis}


def _covariates(rng, group):
    between = rng.normal(size=group.max() + 1)
    return np.column_stack([np.ones(len(group)), rng.normal(size=len(group)), between[group]])


def grouped(rng, family, groups, size, *, slopes=0.0, skew=False, spread=False, frailty=0.0, centred=False):
    """The model omits `slopes` by group, `skew`, a `spread` that grows with a covariate, and `frailty`."""
    group = np.repeat(np.arange(groups), size)
    covariates = _covariates(rng, group)
    effects = 0.7 * (skewed(rng, groups) if skew else rng.normal(size=groups))[group]
    if spread:
        effects *= np.sqrt(0.2 + 1.8 * covariates[:, 2] ** 2)
    eta = covariates @ BETA + effects + slopes * rng.normal(size=groups)[group] * covariates[:, 1]
    if family == NORMAL:
        outcome = eta + rng.normal(size=len(eta))
    elif family == LOGISTIC:
        outcome = rng.logistic(size=len(eta)) < eta
    else:
        outcome = rng.poisson(np.exp(eta) * (rng.gamma(1 / frailty, frailty, len(eta)) if frailty else 1.0))
    return _data(family, covariates, outcome, group, centred=centred)


def two_factors(rng, *, nested):
    """Slopes vary by the outer of two nested factors, or by both of two crossed ones."""
    rows = np.arange(240)
    group, level = (rows // 4, rows // 12) if nested else np.divmod(rows, 15)
    covariates = _covariates(rng, level)
    outcome = covariates @ BETA + rng.normal(size=240)
    for codes, slopes in ((group, 0.0 if nested else 0.5), (level, 0.5)):
        effects = rng.normal(size=(2, codes.max() + 1))[:, codes]
        outcome += 0.6 * effects[0] + slopes * effects[1] * covariates[:, 1]
    return _data(NORMAL, covariates, outcome, group, level)


def spline(rng, *, groups):
    """A smooth beside groups with omitted slopes, or alone with errors that grow along it."""
    position = rng.random(200)
    basis = np.cos(np.pi * np.outer(position, np.arange(1, len(CURVE) + 1)))
    if groups:
        data = grouped(rng, NORMAL, groups, 200 // groups, slopes=0.6)
        return data | {"y": data["y"] + basis @ CURVE, "S": len(CURVE), "B": basis}
    covariates = _covariates(rng, np.arange(200))
    noise = rng.normal(size=200) * np.sqrt((0.2 + 0.8 * covariates[:, 1] ** 2) * (0.1 + 4.5 * position**4))
    return _data(NORMAL, covariates, covariates @ BETA + basis @ CURVE + noise, basis=basis)


def pseudo_true(simulate, groups=40_000):
    """Maximize the logistic or Poisson marginal likelihood of one very large data set.

    Each group's intercept is integrated out by Gauss-Hermite quadrature around its own mode.
    """
    data = simulate(np.random.default_rng(0), groups=groups)
    x, y = data["X"].reshape(groups, -1, data["K"]), data["events"].reshape(groups, -1, 1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(11)
    logistic = data["family"] == LOGISTIC
    mean_of = expit if logistic else np.exp
    mode = np.zeros((groups, 1))

    def loss(parameters):
        fixed, variance = (x @ parameters[:-1])[:, :, None], np.exp(2 * parameters[-1])
        step = np.inf
        while np.abs(step).max() > 1e-6:
            mean = mean_of(fixed + mode[:, None])
            curvature = (mean * (1 - mean) if logistic else mean).sum(axis=1) + 1 / variance
            step = np.clip(((y - mean).sum(axis=1) - mode / variance) / curvature, -0.5, 0.5)
            mode[:] += step
        effects = mode + nodes / np.sqrt(curvature)
        eta = fixed + effects[:, None]
        joint = (y * eta - (np.logaddexp(0, eta) if logistic else np.exp(eta))).sum(axis=1)
        joint += np.log(weights) + (nodes**2 - effects**2 / variance - np.log(variance * curvature)) / 2
        marginal = logsumexp(joint, axis=1, keepdims=True)
        shares = np.exp(joint - marginal)
        residuals = ((y - mean_of(eta)) * shares[:, None]).sum(axis=2)
        gradient = np.append(
            np.einsum("gi,gik->k", residuals, x), (shares * (effects**2 / variance - 1)).sum()
        )
        return -marginal.mean(), -gradient / groups

    best = minimize(loss, np.append(BETA, 0.0), jac=True, method="BFGS", options={"gtol": 1e-4})
    if not best.success:
        raise RuntimeError(f"The pseudo-true parameter was not found: {best.message}")
    return {"beta": best.x[:-1], "tau": np.exp(best.x[-1:])}
