"""The programs in stan_models/: finding them by name, and supplying their sizes and priors."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.engine.data import stan_values
from sandwich_stan.errors import DataError

# A prior's standard deviation is this many times the largest value that the data's spread makes plausible.
PRIOR_WIDTH = 5.0

# The matrices that a program takes, where they are not X alone.
_MATRICES = {"normal_location": (), "discrepancy_regression": ("X", "B")}

DOCTOR_VISITS_CREDIT = (
    "4,406 people in the 1987/88 US National Medical Expenditure Survey (Deb and Trivedi 1997); "
    "recoded columns of NMES1988 in the R package AER."
)


def folder() -> Path:
    """Where the programs are: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    installed = package / "stan_models"
    return installed if installed.is_dir() else package.parent / "stan_models"


def names() -> list[str]:
    return sorted(_DEFAULTS)


def find(name: str) -> Path | None:
    """The file of the bundled program of this name, given without ".stan"."""
    return folder() / f"{name}.stan" if name in _DEFAULTS else None


def complete(name: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """The user's data with the program's sizes and priors added. The user's own values win.

    One number given for a prior's vector serves for every coefficient.
    """
    y = _numbers(name, data, "y", rank=1)
    arrays = {"y": y}
    supplied: dict[str, Any] = {"N": len(y), "emit_scores": 0}
    for key in _MATRICES.get(name, ("X",)):
        arrays[key] = matrix = _numbers(name, data, key, rank=2)
        if len(matrix) != len(y):
            raise DataError(f"{key} has {len(matrix):,} rows, but y has {len(y):,}. Give both the same rows.")
        _check_same_index(key, data[key], data["y"])
        supplied["K" if key == "X" else "M"] = matrix.shape[1]
    given = {**data, **arrays}
    supplied |= _DEFAULTS[name](given)
    for key in ("beta_prior_mean", "beta_prior_sd"):
        if key in supplied and key in given and np.ndim(given[key]) == 0:
            given[key] = np.full(supplied["K"], given[key])
    # Indexes and column names stay, so that labels and new data can be held against them.
    for key, values in arrays.items():
        if isinstance(data[key], pd.Series | pd.DataFrame):
            index, columns = data[key].index, getattr(data[key], "columns", None)
            given[key] = pd.Series(values, index) if key == "y" else pd.DataFrame(values, index, columns)
    return supplied | given


def doctor_visits() -> dict[str, Any]:
    """The demo's data: `y`, visits to a doctor's office, and `X`, an intercept and seven covariates.

    The rows are 4,406 people in the 1987/88 US National Medical Expenditure Survey (Deb and Trivedi 1997).
    The columns are recoded from NMES1988 in the R package AER. `X` is a DataFrame, so it names them.
    """
    table = pd.read_csv(folder() / "doctor_visits.csv")
    visits = table.pop("visits")
    table.insert(0, "intercept", 1)
    return {"X": table, "y": visits}


def _numbers(name: str, data: Mapping[str, Any], key: str, rank: int) -> np.ndarray:
    form = "a matrix, rows by covariates" if rank == 2 else "one number a row"
    if key not in data:
        raise DataError(f"The data have no {key}, which {name} needs. Add {key}: {form}.")
    try:
        values = np.asarray(data[key], dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{key} must be {form}, but it is not all numbers ({error}). "
            "Drop missing values, and turn categories into numbers, as pandas.get_dummies does."
        ) from None
    if not _is_plain(data[key]):
        # NumPy has just dropped any mask, and read dates and quoted numbers. This refuses them.
        stan_values({key: data[key]}, {key: "real"})
    if rank == 2 and values.ndim == 1:
        values = values[:, None]
    if rank == 1 and values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != rank or values.size == 0:
        raise DataError(f"{key} has shape {values.shape}, but {name} needs {form}, and at least one row.")
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        raise DataError(
            f"{key}[{','.join(str(i + 1) for i in place)}] is {values[tuple(place)]}, but must be a finite "
            "number. Drop or fill in the rows with missing values."
        )
    return values


def _is_plain(given: Any) -> bool:
    """Whether this is an unmasked array or a table that holds real numbers alone."""
    if isinstance(given, pd.DataFrame):
        return all(dtype.kind in "biuf" for dtype in given.dtypes)
    return type(given) is np.ndarray and given.dtype.kind in "biuf"


def _check_same_index(key: str, X: Any, y: Any) -> None:
    labelled = (pd.DataFrame, pd.Series)
    if not (isinstance(X, labelled) and isinstance(y, labelled)) or X.index.equals(y.index):
        return
    raise DataError(
        f"{key} and y have different pandas indexes, so their rows may not line up. "
        f"Use y.loc[{key}.index] to match them by label, or y.to_numpy() to match them by position."
    )


def _coefficient_priors(X: np.ndarray, centre: float, spread: float) -> dict[str, Any]:
    """Normal priors under which the linear predictor is `centre`, give or take several times `spread`.

    A predictor X b of root mean square s has |b[j]| <= s sqrt(inverse(X'X / n)[j, j]). Scaling the priors
    by that bound keeps them weak in any units, and for covariates that are uncentred or correlated.
    """
    moments = X.T @ X / len(X)
    size = np.sqrt(np.diag(moments))
    size[size == 0] = 1
    inverse = np.linalg.pinv(moments / np.outer(size, size), hermitian=True, rtol=1e-14)
    constant = inverse @ (X.mean(axis=0) / size) / size  # the b whose predictor is nearest to 1
    missed = np.sqrt(np.mean((1 - X @ constant) ** 2))
    reach = np.sqrt(np.maximum(np.diag(inverse), 1)) / size
    return {
        "beta_prior_mean": centre * constant,
        "beta_prior_sd": PRIOR_WIDTH * np.hypot(spread, centre * missed) * reach,
    }


def _spread(y: np.ndarray) -> float:
    return float(y.std() or abs(y.mean()) or 1)


def _normal(data: Mapping[str, Any]) -> dict[str, Any]:
    y = data["y"]
    return _coefficient_priors(data["X"], y.mean(), _spread(y)) | {"sigma_prior_mean": _spread(y)}


def _student_t(data: Mapping[str, Any]) -> dict[str, Any]:
    return _normal(data) | {"nu": 4.0}


def _discrepancy(data: Mapping[str, Any]) -> dict[str, Any]:
    return _normal(data) | {"tau_prior_sd": _spread(data["y"])}


def _huber(data: Mapping[str, Any]) -> dict[str, Any]:
    X, y = data["X"], data["y"]
    scaled = X / np.where(X.any(axis=0), np.abs(X).max(axis=0), 1)
    residuals = y - scaled @ np.linalg.lstsq(scaled, y)[0]
    # The median absolute deviation is 0.6745 sds of a normal, where a cutoff of 1.345 sds is 95% efficient.
    sd = np.median(np.abs(residuals - np.median(residuals))) / 0.6745 or _spread(y)
    return _coefficient_priors(X, y.mean(), _spread(y)) | {"cutoff": 1.345 * sd}


def _logistic(data: Mapping[str, Any]) -> dict[str, Any]:
    # Half a unit of log odds gives a standardised covariate the customary prior sd of 2.5.
    return _coefficient_priors(data["X"], 0.0, 0.5)


def _poisson(data: Mapping[str, Any]) -> dict[str, Any]:
    y = data["y"]
    return _coefficient_priors(data["X"], np.log((np.abs(y).sum() + 0.5) / len(y)), 0.5)


def _negative_binomial(data: Mapping[str, Any]) -> dict[str, Any]:
    return _poisson(data) | {"log_phi_prior_sd": 3.0}


def _location(data: Mapping[str, Any]) -> dict[str, Any]:
    y = data["y"]
    sigma = _numbers("normal_location", {"sigma": np.ravel(data.get("sigma", 1.0))}, "sigma", rank=1)
    spread = max(_spread(y), sigma.max())
    return {"sigma": 1.0, "theta_prior_mean": y.mean(), "theta_prior_sd": PRIOR_WIDTH * spread}


_DEFAULTS: dict[str, Callable[[Mapping[str, Any]], dict[str, Any]]] = {
    "discrepancy_regression": _discrepancy,
    "huber_regression": _huber,
    "logistic_regression": _logistic,
    "negative_binomial_regression": _negative_binomial,
    "normal_location": _location,
    "normal_regression": _normal,
    "poisson_regression": _poisson,
    "student_t_regression": _student_t,
    "zero_inflated_poisson_regression": _poisson,
}
