"""Prove that draws came from this program, data and weights. A fit holds none of the three."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.errors import DrawsError
from sandwich_stan.stats.ascent import Objective
from sandwich_stan.stats.convergence import ess_bulk
from sandwich_stan.stats.doubts import listed
from sandwich_stan.workflow.program.spheres import has_unit_vectors
from sandwich_stan.workflow.running.rounding import unconstrain_rounded

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

_COMPARED_DRAWS = 40
_GRADIENT_DRAWS = 400
# Sums in another order, and solvers' tolerances, change a log density by about this much.
_NOISE = 1e-4
# lp__ that is known no better than this cannot tell similar data sets apart, so the gradients must help.
_COARSE = 0.2
# In Monte Carlo standard errors: true draws of a thousand parameters pass all but once in 10,000 times.
_IDENTITY_LIMIT = 6.0


def check_provenance(
    model: "Model", objective: Objective, points: np.ndarray, lp: np.ndarray | None, remedy: str
) -> tuple[str, ...]:
    """Refuse draws (chain, draw, d) that are not from `objective`'s posterior. Returns any notes."""
    if has_unit_vectors(model):
        lp = None  # It has a term in their unconstrained norms, which draws do not keep.
    if lp is not None and _match_log_density(model, objective, points, lp, remedy) < _COARSE:
        return ()
    _match_gradients(model, objective, points, remedy)
    if lp is not None:
        return ()
    return (
        "The draws have no lp__ that can be used, so only their location and spread were checked "
        "against this program and data. A small difference in either would pass.",
    )


def _match_log_density(
    model: "Model", objective: Objective, points: np.ndarray, lp: np.ndarray, remedy: str
) -> float:
    """Hold lp__ against the program at some draws, up to a constant. Returns the typical rounding error."""
    chosen = np.unique(np.linspace(0, lp.size - 1, _COMPARED_DRAWS).astype(int))
    sample, stored = points.reshape(lp.size, -1)[chosen], lp.ravel()[chosen]
    values, gradients = objective(sample)
    precision = _relative_precision(lp)
    allowed = _NOISE + _rounding_error(stored, precision)
    if precision > 1e-12:
        allowed += _effect_of_rounding(model, sample, gradients, precision)
    with np.errstate(invalid="ignore"):
        gaps = stored - values
        if (gaps - allowed).max() <= (gaps + allowed).min():
            return float(np.median(allowed))
    finding = (
        f"their lp__ and this posterior's log density differ by amounts that span {np.ptp(gaps):.3g}, where "
        f"rounding explains {2 * np.median(allowed):.1g}"
        if np.isfinite(gaps).all()
        else "some of them have zero density here"
    )
    raise DrawsError(f"The draws did not come from this program and data: {finding}. {remedy}")


def _relative_precision(lp: np.ndarray) -> float:
    """One unit in the last written figure of a number that starts with 1. A tree does not record this."""
    sample = lp.ravel()[:200]
    for figures in range(4, 13):
        # Single precision blurs a rounded number, so that is tried by itself below.
        if all(float(f"{value:.{figures}g}") == value for value in sample):
            return 10.0 ** (1 - figures)
    return 1e-5 if np.array_equal(sample.astype(np.float32), sample) else 1e-12


def _rounding_error(values: np.ndarray, precision: float) -> np.ndarray:
    return 0.5 * precision * 10 ** np.floor(np.log10(np.maximum(np.abs(values), 1e-300)))


def _effect_of_rounding(
    model: "Model", points: np.ndarray, gradients: np.ndarray, precision: float
) -> np.ndarray:
    """A bound on how far rounding each draw's parameters moved its log density, found by doing so again."""
    rng = np.random.default_rng(0)
    exact: Mapping[str, np.ndarray] = model.generate(points, model.parameters, 0)
    effects = []
    for _ in range(6):
        moved = {
            name: values
            + _rounding_error(values, precision) * rng.uniform(-1, 1, values.shape) * _is_free(values)
            for name, values in exact.items()
        }
        try:
            shifts = unconstrain_rounded(model, _symmetric_where(exact, moved)) - points
        except DrawsError:
            return np.full(len(points), np.inf)
        effects.append(np.abs(np.einsum("ij,ij->i", gradients, shifts)))
    return 6 * np.max(effects, axis=0)


def _is_free(values: np.ndarray) -> np.ndarray:
    """False for elements that the constraint fixes, such as a correlation matrix's diagonal."""
    return np.ptp(values, axis=0) > 1e-12 * np.abs(values).max(axis=0)


def _symmetric_where(exact: Mapping[str, np.ndarray], moved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name, values in exact.items():
        square = values.ndim > 2 and values.shape[-1] == values.shape[-2]
        if square and np.allclose(values, values.swapaxes(-1, -2), rtol=1e-12, atol=0):
            moved[name] = (moved[name] + moved[name].swapaxes(-1, -2)) / 2
    return moved


def _match_gradients(model: "Model", objective: Objective, points: np.ndarray, remedy: str) -> None:
    """Stein's identities: over a posterior's own draws, E[gradient] = 0 and E[gradient * offset] = -1."""
    chains, length, size = points.shape
    thinned = points[:, :: max(1, chains * length // _GRADIENT_DRAWS)]
    values, gradients = objective(thinned.reshape(-1, size))
    if not np.isfinite(values).all():
        raise DrawsError(
            f"The draws did not come from this program and data: some have zero density here. {remedy}"
        )
    gradients = gradients.reshape(thinned.shape)
    offsets = thinned - points.mean(axis=(0, 1))
    series = np.concatenate([gradients, gradients * offsets + 1], axis=2)
    effective = np.fmin(ess_bulk(series), len(values))
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.abs(series.mean(axis=(0, 1))) / series.std(axis=(0, 1)) * np.sqrt(effective)
    # The products are skewed, which few draws do not average away.
    failed = np.flatnonzero(
        (errors > _IDENTITY_LIMIT * (1 + 5 / np.sqrt(effective))).reshape(2, size).any(axis=0)
    )
    if len(failed):
        names = listed([model.coordinate_names[index] for index in failed])
        raise DrawsError(
            f"The draws did not come from this program and data: the location or spread of {names} is not "
            f"this posterior's. {remedy} Chains that did not converge fail this check too."
        )
