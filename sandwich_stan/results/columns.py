"""The arithmetic behind the columns of a summary."""

import numpy as np

from sandwich_stan.results.base import tail_probabilities

# Values that differ by less than this share of their size differ only by rounding.
ROUNDING = 16 * np.finfo(float).eps


def spread(columns: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sd and the ends of the central interval of each column of (chain, draw, p)."""
    values = np.ascontiguousarray(columns.reshape(columns.shape[0] * columns.shape[1], -1).T)
    with np.errstate(invalid="ignore"):
        lower, upper = np.quantile(values, tail_probabilities(prob), axis=1)
        return (values - values[:, :1]).std(axis=1, ddof=1), lower, upper


def quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN for a constant, such as the diagonal of a correlation matrix."""
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
