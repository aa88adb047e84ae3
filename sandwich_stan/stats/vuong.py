"""Vuong's two-step test of whether two models are equally near the truth."""

import numpy as np
from scipy.special import ndtr

from sandwich_stan.stats.leave_out import Scoring
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.quadratic_forms import chi_square_sum_tail
from sandwich_stan.stats.transform import matrix_root

# A variance of the log-likelihood ratio below this is the optimizer's tolerance: the models are the same.
_SAME = 1e-8


def vuong_test(
    difference: Array, scores: Array, other_scores: Array, scoring: Scoring
) -> tuple[float, float]:
    """P-values that the two best-fitting densities are the same, and that neither is nearer the truth.

    `difference` (n,) is of the rows' log-likelihoods at the two MLEs, and the scores (n, d) are whitened, all
    without weights. Where the densities are the same, as for a nested model that is right, the likelihood
    ratio is not normal. Its estimated variance is then a weighted sum of chi-squares, which gives the first
    test. The second p-value is the larger of that and the normal test's, so it holds in either case.
    """
    variance = scoring.variance(difference)
    if variance < _SAME:
        return 1.0, 1.0
    joint = scoring.design.variance_of_total(np.hstack([scores, other_scores]))
    signs = np.repeat([1.0, -1.0], [scores.shape[1], other_scores.shape[1]])
    root = matrix_root(joint)
    eigenvalues = np.linalg.eigvalsh((root * signs) @ root)
    p_distinct = chi_square_sum_tail(eigenvalues**2, variance)
    # Each maximized log-likelihood overstates its value at the pseudo-true parameter by tr(I^-1 J) / 2.
    ratio = scoring.design.weighted(difference).sum() - eigenvalues.sum() / 2
    return p_distinct, max(p_distinct, float(2 * ndtr(-abs(ratio) / np.sqrt(variance))))
