"""Rank-normalised R-hat and effective sample sizes, for all columns at once.

They equal ArviZ's, which go column by column and take longer to import than a small model takes to fit.
Each function maps draws of shape (chain, draw, p) to (p,). A column that is constant, or not finite, or too
short to judge, gives NaN.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

_FEWEST_DRAWS = 4
_BLOCK_VALUES = 1 << 15  # Columns are taken a few at a time, so that their ranks and FFTs stay in the cache.


def r_hat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and the bulk ESS, which share their ranks.

    R-hat is the larger of the split R-hats of the draws and of their distances from the median. Unlike
    ArviZ's, it also compares the two halves of a single chain, as Stan's does.
    """

    def both(chains: np.ndarray) -> np.ndarray:
        halves = _split(chains)
        scores = _normal_scores(halves)
        folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
        return np.array(
            [np.fmax(_scale_reduction(scores), _scale_reduction(folded)), _effective_size(scores)]
        )

    r_hat, ess = _by_column(both, draws, 2)
    return r_hat, ess


def ess_bulk(draws: np.ndarray) -> np.ndarray:
    return _by_column(lambda chains: _effective_size(_normal_scores(_split(chains))), draws)[0]


def ess_tail(draws: np.ndarray) -> np.ndarray:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""

    def smaller(chains: np.ndarray) -> np.ndarray:
        ends = np.quantile(chains, (0.05, 0.95), axis=(1, 2), keepdims=True)
        low, high = (_effective_size(_split(chains <= end).astype(float)) for end in ends)
        return np.fmin(low, high)

    return _by_column(smaller, draws)[0]


def _by_column(
    statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray, count: int = 1
) -> np.ndarray:
    """Apply `count` statistics of (columns, chain, draw) to the columns that can be judged: (count, p)."""
    result = np.full((count, draws.shape[2]), np.nan)
    if draws.shape[1] < _FEWEST_DRAWS:
        return result
    usable = np.flatnonzero(np.isfinite(draws).all(axis=(0, 1)) & (draws != draws[:1, :1]).any(axis=(0, 1)))
    step = max(1, _BLOCK_VALUES // (draws.shape[0] * draws.shape[1]))
    for start in range(0, len(usable), step):
        columns = usable[start : start + step]
        with np.errstate(divide="ignore", invalid="ignore"):
            result[:, columns] = statistic(np.ascontiguousarray(np.moveaxis(draws, 2, 0)[columns]))
    return result


def _split(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[2] // 2
    return np.concatenate([chains[:, :, :half], chains[:, :, -half:]], axis=1)


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    """Replace each value by the normal quantile of its rank within its column. Ties share their mean rank."""
    values = chains.reshape(len(chains), -1)
    count = values.shape[1]
    order = (np.argsort(values, axis=1) + count * np.arange(len(values))[:, None]).ravel()
    ordered = values.take(order).reshape(values.shape)
    starts_run = np.ones(values.shape, dtype=bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=values.size)
    scores = np.empty(values.size)
    scores[order] = np.repeat(_score_table(count)[2 * (starts % count) + lengths - 1], lengths)
    return scores.reshape(chains.shape)


@functools.lru_cache(maxsize=4)
def _score_table(count: int) -> np.ndarray:
    """Mean ranks are multiples of one half, so one small table holds every score."""
    return ndtri((np.arange(2 * count - 1) / 2 + 1 - 3 / 8) / (count + 1 / 4))


def _scale_reduction(chains: np.ndarray) -> np.ndarray:
    length = chains.shape[2]
    between = length * chains.mean(axis=2).var(axis=1, ddof=1)
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((between / within + length - 1) / length)


def _effective_size(chains: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, with Stan's correction for antithetic chains."""
    columns, number, length = chains.shape
    means = chains.mean(axis=2, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(chains - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power, padded)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1

    count = max((length - 1) // 2, 1)
    even = correlation[:, 0 : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    ended = ~(pairs > 0)
    ended[:, -1] = True
    end = ended.argmax(axis=1)
    kept = np.where(np.arange(count) < end[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    last_even, last_pair = even[np.arange(columns), end], pairs[np.arange(columns), end]
    time = -1 + 2 * kept.sum(axis=1) + np.where((last_even > 0) | (last_pair >= 0), last_even, 0)
    total = number * length
    return np.where(
        within[:, 0] + means.var(axis=1)[:, 0] > 0, total / np.maximum(time, 1 / np.log10(total)), np.nan
    )
