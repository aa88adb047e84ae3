"""Derived terms against SciPy, row by row, for each form that a likelihood takes."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import sandwich_stan as ss
from sandwich_stan.errors import DataError, OptionError, ProgramError
from sandwich_stan.workflow.program.job import prepare

N = 12
rng = np.random.default_rng(7)
X = np.column_stack([np.ones(N), rng.normal(size=N)])
Y, W = rng.uniform(0.6, 2.9, N), rng.uniform(0.5, 2, N)
CENSORING, PICKED = np.tile([0, 1, 0, -1], 3), np.array([9, 2, 5, 11, 1])
BETA, SIGMA, THETA, CUTS = np.array([0.7, -0.4]), 1.3, 0.35, np.array([-0.5, 0.8])
MU = X @ BETA
CONTINUOUS = {
    "N": N, "X": X, "y": Y, "w": W, "censoring": CENSORING, "M": 5, "picked": PICKED,
    "lower_end": 0.5, "upper_end": 3.0, "N_censored": 7,
}  # fmt: skip


def normal(y, mu=MU):
    return stats.norm.logpdf(y, mu, SIGMA)


def normal_tail(end):
    return stats.norm.logsf(end, BETA[0], SIGMA)


def only(rows, terms):
    """NaN marks a row that the form does not model."""
    return np.where(rows, terms, np.nan)


def innovations(y):
    return np.array(list(itertools.accumulate(y - MU, lambda before, gap: gap - THETA * before)))


def mixture(y):
    return np.logaddexp(np.log(THETA) + normal(y), np.log1p(-THETA) + normal(y, 2 * MU))


def censored(y):
    tails = [stats.norm.logsf(y, MU, SIGMA), stats.norm.logcdf(y, MU, SIGMA)]
    return np.select([CENSORING == 1, CENSORING == -1], tails, normal(y))


def truncated(y, lower, upper, mu=MU):
    return stats.truncnorm.logpdf(y, (lower - mu) / SIGMA, (upper - mu) / SIGMA, mu, SIGMA)


CONTINUOUS_FORMS = {
    "vectorised": (1, normal),
    "loop and _lupdf": (2, normal),
    "_glm": (3, normal),
    "slices and a lag": (4, lambda y: only(np.arange(N) > 0, normal(y, MU + THETA * np.roll(y, 1)))),
    "index array": (5, lambda y: only(np.isin(np.arange(1, N + 1), PICKED), normal(y))),
    "censoring": (6, censored),
    "vectorised truncation": (7, lambda y: truncated(y, 0.5, 3)),
    "truncation in a loop": (8, lambda y: truncated(y, 0.5, np.inf)),
    "constant times the rows": (9, lambda y: truncated(y, -np.inf, 3, BETA[0])),
    "vectorised constant": (10, lambda y: truncated(y, 0.5, np.inf)),
    "mixture": (11, mixture),
    "prior and likelihood in one sum": (12, normal),
    "log on the left": (13, lambda y: stats.lognorm.logpdf(y, SIGMA, scale=np.exp(MU))),
    "log in transformed data": (14, lambda y: stats.lognorm.logpdf(y, SIGMA, scale=np.exp(MU))),
    "standardised": (15, lambda y: normal((y - y.mean()) / y.std(ddof=1))),
    "moving-average residuals": (16, lambda y: normal(innovations(y), 0)),
    "Box-Cox in a function": (17, lambda y: normal(special.boxcox(y, THETA)) + (THETA - 1) * np.log(y)),
    "weights": (18, lambda y: W * normal(y)),
    "own vectorised _lpdf": (19, normal),
    "own scalar _lpdf": (20, lambda y: stats.cauchy.logpdf(y, MU, SIGMA)),
    "own _lp": (21, normal),
    "reduce_sum": (22, normal),
    "brms threads": (23, lambda y: W * normal(y)),
    "profile and for-each": (24, lambda y: normal(y, BETA[0])),
    "brms index subsets": (25, lambda y: only(CENSORING == 0, normal(y))),
    "packed in transformed data": (26, lambda y: only(CENSORING == 0, normal(y, BETA[0]))),
    "running total": (27, normal),
    "vector of terms": (28, lambda y: W * normal(y)),
    "a count of censored rows": (29, lambda y: [*normal(y, BETA[0]), *[normal_tail(3)] * 7]),
    "branch on parameters": (30, lambda y: -np.square(np.maximum(y - MU, 0) / SIGMA)),
    "vectorised log_mix": (31, mixture),
    "sorted": (32, lambda y: normal(np.sort(y), BETA[0])),
    "segments": (33, lambda y: normal(y, BETA[0])),
}  # fmt: skip


def terms_of(path, data, values, **options):
    """The terms at these parameter values, along the outcome, with NaN where no term models a row."""
    with prepare(path, data, seed=1, **options).open() as model:
        point = model.unconstrain(np.array([values]))
        terms = model.terms(point)[0]
        # The weighted density is separate code, and must be the same function of the parameters.
        weights, other = rng.uniform(0, 2, len(terms)), point + 0.05
        totals = model.log_density(np.vstack([point, other]), prior=False, weights=weights)[0]
        assert totals[1] - totals[0] == pytest.approx(weights @ (model.terms(other)[0] - terms), abs=1e-7)
        spread = np.full(model.rows.length, np.nan)
        spread[model.rows.positions] = terms
        return spread


def continuous_terms(programs, form, **changes):
    data = CONTINUOUS | {"form": form} | changes
    return terms_of(programs / "forms_continuous.stan", data, [*BETA, SIGMA, THETA])


@pytest.mark.parametrize("name", CONTINUOUS_FORMS)
def test_continuous_forms(programs, name):
    form, truth = CONTINUOUS_FORMS[name]
    np.testing.assert_allclose(continuous_terms(programs, form), truth(Y), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", sorted(CONTINUOUS_FORMS.keys() - {"standardised", "sorted"}))
def test_changing_one_outcome_moves_only_the_terms_that_read_it(programs, name):
    form = CONTINUOUS_FORMS[name][0]
    before = continuous_terms(programs, form)
    for row in np.random.default_rng(form).choice(N, 2, replace=False):
        after = continuous_terms(programs, form, y=np.where(np.arange(N) == row, 2.95, Y))
        moved = set(np.flatnonzero(np.abs(after - before) > 1e-13))
        readers = {"slices and a lag": {row, row + 1}, "moving-average residuals": set(range(row, N))}
        assert moved == readers.get(name, {row}) & set(np.flatnonzero(~np.isnan(before)))


COUNTS, GRADE, OFFSETS = np.tile([0, 3, 1, 5], 3), np.tile([1, 3, 2], 4), rng.normal(0, 0.3, N)
ETA, TRIALS = MU + OFFSETS, COUNTS + np.arange(N) % 3
POISSON = stats.poisson(np.exp(ETA))
SHARES = special.log_softmax([0, *CUTS])[GRADE - 1]
ORDERED = np.diff(special.expit(np.array([-np.inf, *CUTS, np.inf]) - MU[:, None]), axis=1)
LOGITS = np.array([0, *CUTS]) + np.outer(MU, [0, 0, 1])
COUNT_FORMS = {
    "Poisson _glm with offsets": (1, POISSON.logpmf(COUNTS)),
    "negative binomial _glm": (2, stats.nbinom.logpmf(COUNTS, THETA, THETA / (THETA + np.exp(ETA)))),
    "trials": (3, stats.binom.logpmf(COUNTS, TRIALS, special.expit(ETA))),
    "binomial _glm": (4, stats.binom.logpmf(COUNTS, TRIALS, special.expit(ETA))),
    "Bernoulli _glm": (5, stats.bernoulli.logpmf(COUNTS > 0, special.expit(ETA))),
    "ordinal _glm": (6, np.log(ORDERED[np.arange(N), GRADE - 1])),
    "categorical _glm": (7, special.log_softmax(LOGITS, axis=1)[np.arange(N), GRADE - 1]),
    "discrete truncation": (8, POISSON.logpmf(COUNTS) - POISSON.logcdf(20)),
    "hurdle": (9, np.log(np.where(COUNTS, (1 - THETA) * POISSON.pmf(COUNTS) / POISSON.sf(0), THETA))),
    "zero inflation": (10, np.log(THETA * (COUNTS == 0) + (1 - THETA) * POISSON.pmf(COUNTS))),
    "two outcomes": (11, POISSON.logpmf(COUNTS) + SHARES),
    "outcome as an index": (12, SHARES),
}  # fmt: skip


@pytest.mark.parametrize("name", COUNT_FORMS)
def test_count_forms(programs, name):
    form, truth = COUNT_FORMS[name]
    data = {"form": form, "N": N, "X": X, "offsets": OFFSETS, "y": COUNTS, "trials": TRIALS, "grade": GRADE}
    terms = terms_of(programs / "forms_counts.stan", data, [*BETA, THETA, *CUTS])
    np.testing.assert_allclose(terms, truth, rtol=1e-9, atol=1e-12)


TRIPLES, MEANS, TIMES = rng.normal(size=(N, 3)), np.array([0.2, -0.3, 0.9]), np.linspace(0.1, 2, N)
COVARIANCE = SIGMA**2 * (THETA + (1 - THETA) * np.eye(3))
JOINT = stats.multivariate_normal.logpdf(TRIPLES, MEANS, COVARIANCE)
APART = normal(TRIPLES, MEANS).sum(axis=1)
PAIRS, OF_PAIR = [[0, 1], [0, 2], [1, 2]], COVARIANCE[:2, :2]
DECAY = normal(TRIPLES, np.outer(np.exp(-THETA * TIMES), MEANS)).sum(axis=1)
MULTIVARIATE_FORMS = {
    "array of vectors": (1, JOINT),
    "rows of a matrix": (2, JOINT),
    "a loop over columns": (3, APART),
    "to_vector": (4, APART),
    "columns first": (5, APART),
    "pairwise": (6, sum(stats.multivariate_normal.logpdf(TRIPLES[:, p], MEANS[p], OF_PAIR) for p in PAIRS)),
    "tuple of containers": (7, normal(Y, MEANS[0] * 2)),
    "array of tuples": (8, normal(Y, MEANS[0] * W)),
    "ODE with a measured start": (9, DECAY + (np.arange(N) == 0) * normal(np.ones(3), MEANS).sum()),
}  # fmt: skip


@pytest.mark.parametrize("name", MULTIVARIATE_FORMS)
def test_multivariate_forms(programs, name):
    form, truth = MULTIVARIATE_FORMS[name]
    data = {
        "form": form, "N": N, "by_row": TRIPLES, "Y": TRIPLES, "by_column": TRIPLES.T, "pair": (Y, 2.0),
        "points": list(zip(Y, W, strict=True)), "times": TIMES, "start": np.ones(3),
    }  # fmt: skip
    terms = terms_of(programs / "forms_multivariate.stan", data, [*MEANS, SIGMA, THETA])
    np.testing.assert_allclose(terms, truth, rtol=1e-7)


def test_a_likelihood_written_by_hand_keeps_the_outcomes_jacobian_and_not_the_parameters(programs):
    data = {"form": 1, "N": N, "x": W, "y": Y}
    terms = terms_of(programs / "forms_by_hand.stan", data, [0.4, np.log(SIGMA), THETA])
    np.testing.assert_allclose(terms, normal(special.boxcox(Y, THETA), 0.4 * W) + (THETA - 1) * np.log(Y))


def test_a_named_loss_takes_its_multiple_in_the_target(programs):
    data = {"form": 2, "N": N, "x": W, "y": Y}
    terms = terms_of(programs / "forms_by_hand.stan", data, [0.4, 0, 1], likelihood="loss")
    np.testing.assert_allclose(terms, -3 * np.abs(Y - 0.4 * W))


@pytest.mark.parametrize(("power", "weights"), [(1.0, None), (0.3, None), (0.3, W)])
def test_the_power_and_weights_apply_to_the_likelihood_alone(programs, power, weights):
    def truth(beta, sigma, theta):
        prior = stats.norm.logpdf(beta, 0, 5 * Y.std(ddof=1)).sum() + stats.t.logpdf(sigma, 3, 0, 2.5)
        prior += stats.beta.logpdf(theta, 2, 2) - np.log(sigma) + np.log(sigma * theta * (1 - theta))
        terms = stats.norm.logpdf(Y, X @ beta, sigma)
        return prior + power * np.sum(terms if weights is None else weights * terms)

    with prepare(programs / "forms_continuous.stan", CONTINUOUS | {"form": 12}, seed=1).open() as model:
        points = model.unconstrain(np.array([[*BETA, SIGMA, THETA], [0.1, 0.2, 0.7, 0.6]]))
        values = model.log_density(points, power=power, weights=weights)[0]
    assert values[0] - values[1] == pytest.approx(truth(BETA, SIGMA, THETA) - truth([0.1, 0.2], 0.7, 0.6))


def log_lik_terms(programs, form):
    data = {"form": form, "N": N, "y": Y, "w": W, "earlier_mean": 1.0}
    return terms_of(programs / "forms_log_lik.stan", data, [0.4, SIGMA])


@pytest.mark.parametrize("form", [1, 4, 5])
def test_a_log_lik_agrees_or_settles_a_joint_term_or_a_doubt(programs, form):
    np.testing.assert_allclose(log_lik_terms(programs, form), normal(Y, 0.4))


def test_a_coarser_log_lik_gives_the_rows(programs):
    np.testing.assert_allclose(log_lik_terms(programs, 3), normal(Y, 0.4).reshape(-1, 2).sum(axis=1))


@pytest.mark.parametrize("likelihood", [None, "log_lik"])
def test_a_log_lik_without_the_model_blocks_weights_is_refused(programs, likelihood):
    data = {"form": 2, "N": N, "y": Y, "w": W, "earlier_mean": 1.0}
    with pytest.raises(ProgramError, match=r"log_lik disagrees(.|\n)*line 15"):
        ss.explain(programs / "forms_log_lik.stan", data, likelihood=likelihood)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"form": 40}, ProgramError, r"does not split into rows(.|\n)*multi_normal"),
        ({"form": 41}, ProgramError, r"prior or likelihood(.|\n)*lower_end ~(.|\n)*likelihood=\["),
        ({"form": 42}, ProgramError, r"y \(12 rows.*picked \(5 rows"),
        ({"form": 0}, ProgramError, "prior_only"),
        ({"form": 7, "upper_end": 1.0}, DataError, "zero or undefined at every point"),
        ({"form": 1, "M": 4}, DataError, r"picked(.|\n)*forms_continuous.stan, line 13"),
    ],
)
def test_refusals_under_the_data(programs, changes, error, message):
    with pytest.raises(error, match=message):
        ss.explain(programs / "forms_continuous.stan", CONTINUOUS | changes)


OF_DATA = {"N": N, "y": Y, "M": 5, "more": W[:5], "W": np.eye(N)}


def test_a_lag_by_a_matrix_is_refused_unless_the_matrix_looks_one_way(programs):
    path, shift = programs / "forms_of_data.stan", np.eye(N, k=-1)
    terms = terms_of(path, OF_DATA | {"form": 1, "W": shift}, [0.4, SIGMA, THETA])
    np.testing.assert_allclose(terms, normal(Y, 0.4 + THETA * shift @ Y))
    with pytest.raises(ProgramError, match=r"line 24: .*\n.*spatial lag of the outcome, computed on line 12"):
        ss.explain(path, OF_DATA | {"form": 1, "W": shift + shift.T})


def test_a_jacobian_summed_in_transformed_data_is_split_into_rows(programs):
    terms = terms_of(programs / "forms_of_data.stan", OF_DATA | {"form": 2}, [0.4, SIGMA, THETA])
    np.testing.assert_allclose(terms, normal(special.boxcox(Y, THETA), 0.4) + (THETA - 1) * np.log(Y))


def test_stacked_samples_are_rows_in_their_order(programs):
    path, data = programs / "forms_of_data.stan", OF_DATA | {"form": 3}
    np.testing.assert_allclose(terms_of(path, data, [0.4, SIGMA, THETA]), normal(np.append(Y, W[:5]), 0.4))
    assert "17 rows" in ss.explain(path, data, cluster=np.arange(N) // 2).refusal


def test_values_tied_only_by_their_bounds_are_group_level(programs):
    explained = ss.explain(programs / "forms_of_data.stan", OF_DATA | {"form": 4})
    assert explained.roles["u"] == "group-level"
    assert "6 groups of u" in explained.unit


def test_explain_takes_a_seed_but_no_option_of_the_sampler(programs):
    path, data = programs / "forms_of_data.stan", OF_DATA | {"form": 2}
    assert ss.explain(path, data, seed=1).rows == N
    with pytest.raises(OptionError, match="explain has no option chains"):
        ss.explain(path, data, chains=2)


def test_censored_rows_are_their_own_even_when_as_many_as_the_observed(programs):
    terms = continuous_terms(programs, 29, N_censored=N)
    np.testing.assert_allclose(terms, [*normal(Y, BETA[0]), *[normal_tail(3)] * N])


def test_labels_line_up_with_the_rows_that_are_modelled(programs):
    with prepare(programs / "forms_continuous.stan", CONTINUOUS | {"form": 5}, seed=1).open() as model:
        assert model.rows.select(np.arange(1, N + 1), "cluster").tolist() == sorted(PICKED)
        with pytest.raises(OptionError, match=r"cluster has 7 values.*12 rows \(y, line"):
            model.rows.select(np.arange(7), "cluster")


@pytest.mark.parametrize("form", [29, 32])
def test_labels_are_refused_where_the_rows_have_lost_their_order(programs, form):
    explained = ss.explain(
        programs / "forms_continuous.stan", CONTINUOUS | {"form": form}, cluster="censoring"
    )
    assert "cannot be lined up" in explained.refusal


@pytest.mark.parametrize("form", [18, 23, 28])
def test_whole_number_multipliers_need_frequency(programs, form):
    path, data = programs / "forms_continuous.stan", CONTINUOUS | {"form": form, "w": 1.0 + np.arange(N) % 3}
    assert "frequency='w'" in ss.explain(path, data).refusal
    assert "24 independent" in ss.explain(path, data, frequency="w").unit
    assert "12 rows, taken as independent" in ss.explain(path, data, frequency=False).unit
    assert "differs from w" in ss.explain(path, data, frequency=np.full(N, 2)).refusal
    assert "apply them twice" in ss.explain(path, data | {"w": W}, weights=100 * W).refusal


def test_multipliers_of_statements_that_do_not_run_are_ignored(programs):
    data = CONTINUOUS | {"form": 1, "w": 1.0 + np.arange(N) % 3}
    assert ss.explain(programs / "forms_continuous.stan", data).refusal is None


def test_explain_splits_a_mixed_statement_and_cites_included_files(programs):
    mixed = ss.explain(programs / "forms_continuous.stan", CONTINUOUS | {"form": 12})
    assert [text.partition(": ")[2] for text in mixed.likelihood] == ["target += normal_lpdf(y | mu, sigma);"]
    assert "target += -log(sigma);" in str(mixed).partition("Prior:")[2]
    included = ss.explain(programs / "forms_continuous.stan", CONTINUOUS | {"form": 21})
    assert included.likelihood[0].startswith("line 13 of forms_functions.stan, by way of line")
    assert included.rows == N
    assert "generated quantities" in included.derived_program
