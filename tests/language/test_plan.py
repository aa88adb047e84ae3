"""How statements are classified. Nothing here is compiled, but stanc checks every derived program."""

import pytest

from sandwich_stan.engine import stanc
from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.language.plan import make_plan
from sandwich_stan.language.source import read_source
from sandwich_stan.language.types import Builtins

OPENING = """data { int N; int K; int M; vector[N] y; matrix[N, K] X; vector[K] m; vector[M] other; real s;
  array[N] int g; array[M] int first; array[M] int second; }
transformed data { matrix[K, K] R = qr_thin_R(X); real centre = sum(y) / N; }
parameters { vector[K] beta; real<lower=0> sigma; vector[N] u; }
model {
"""
SHAPES = (("y", (50,)), ("X", (50, 3)), ("m", (3,)), ("other", (9,)), ("g", (50,)))
LIKELIHOOD = "y ~ normal(X * beta, sigma);"


@pytest.fixture(scope="module")
def builtins():
    return Builtins(stanc.signatures())


@pytest.fixture
def plan_of(tmp_path, builtins):
    def plan(*statements, likelihood=None, opening=OPENING):
        path = tmp_path / "model.stan"
        path.write_text(opening + "\n".join(statements) + "\n}")
        made = make_plan(read_source(path), builtins, SHAPES, likelihood)
        stanc.check(made.derived)
        return made

    return plan


@pytest.mark.parametrize(
    "statement",
    [
        "beta ~ normal(m, s);",
        "beta - m ~ normal(0, s);",
        "R * beta ~ normal(0, 1);",
        "beta ~ normal(centre, 2.5 * sd(y));",
        "beta[1] - mean(y) ~ normal(0, 1);",
        "sum(u) ~ normal(0, 0.001 * N);",
        "target += -2 * log(sigma);",
        "target += -0.5 * dot_self((beta - m) / s);",
        "target += -0.5 * dot_self(u[first] - u[second]);",
        "target += log_mix(0.5, normal_lpdf(beta[1] | 0, 1), normal_lpdf(beta[1] | 0, 9));",
        "target += normal_lpdf(u | 0, sigma) - N * normal_lccdf(0 | 0, sigma);",
        "for (n in 1:N) u[n] ~ normal(X[n] * beta, sigma);",
    ],
)
def test_priors(plan_of, statement):
    likelihood, *priors = plan_of(LIKELIHOOD, statement).summands
    assert likelihood.role == "likelihood"
    assert {summand.role for summand in priors} == {"prior"}


@pytest.mark.parametrize(
    "statement",
    [
        "s ~ normal(beta[1], 1);",
        "X * beta ~ normal(0, 10);",
        "other - beta[1] ~ normal(0, sigma);",
        "u ~ normal(y, 1);",
        "target += -0.5 * dot_self(X * beta);",
        "target += -(N - 1) * log(sigma);",
        "target += -square(centre - beta[1]);",
        "target += log_sum_exp(normal_lpdf(y[1] | 0, sigma), normal_lpdf(beta | 0, 1));",
    ],
)
def test_a_doubt_is_refused_by_line_until_likelihood_settles_it(plan_of, statement):
    with pytest.raises(ProgramError, match=r"prior or likelihood:\n  line 7: "):
        plan_of(LIKELIHOOD, statement)
    settled = plan_of(LIKELIHOOD, statement, likelihood=(6,))
    assert [summand.role for summand in settled.summands] == ["likelihood", "prior"]


@pytest.mark.parametrize(
    "statements",
    [
        "y ~ multi_normal(X * beta, tcrossprod(X) + sigma);",
        "y ~ multi_normal(X * beta, tcrossprod(X)); target += -log(y);",
        "cholesky_decompose(tcrossprod(X)) \\ (y - X * beta) ~ std_normal();",
        "y - beta[1] * tcrossprod(X) * y ~ normal(0, sigma);",
        "real a = 0; for (t in 1:N) a = log_sum_exp(a, normal_lpdf(y[t] | 0, sigma)); target += a;",
        "s ~ normal(beta[1], sigma);",
        "y[first] - y[second] ~ normal(beta[1], sigma);",
    ],
)
def test_one_joint_term_is_refused(plan_of, statements):
    with pytest.raises(ProgramError, match="does not split into rows:\n  line 6"):
        plan_of(statements)


def test_pairs_of_rows_are_joint_but_lags_are_not(plan_of):
    plan = plan_of(
        "for (i in 1:N) for (j in 1:i - 1) y[i] - y[j] ~ normal(beta[1], sigma);",
        "for (t in 4:N) for (k in 1:3) y[t] - beta[k] * y[t - k] ~ normal(0, sigma);",
    )
    assert [summand.role for summand in plan.summands] == ["joint", "likelihood"]


def test_a_residual_finds_the_outcome_and_not_the_covariates(plan_of):
    plan = plan_of("beta - m ~ normal(0, 1);", "X * beta - y ~ normal(0, sigma);")
    assert plan.observed == ("y",)
    assert [summand.role for summand in plan.summands] == ["prior", "likelihood"]


def test_named_lines_keep_the_prior_in_a_mixed_sum(plan_of):
    plan = plan_of("target += normal_lpdf(beta | 0, 1) + normal_lpdf(u | y, sigma);", likelihood=(6,))
    assert [summand.role for summand in plan.summands] == ["prior", "likelihood"]


@pytest.mark.parametrize(("likelihood", "message"), [((5,), "start on lines 6"), ("ll", "no container")])
def test_a_wrong_likelihood_option_lists_the_choices(plan_of, likelihood, message):
    with pytest.raises(OptionError, match=message):
        plan_of(LIKELIHOOD, likelihood=likelihood)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("beta ~ normal(0, 1);", "no likelihood"),
        (f"{LIKELIHOOD} target += -0.5 * target();", "calls target"),
        (f"real sandwich_x = 1; {LIKELIHOOD}", "starts with sandwich_"),
    ],
)
def test_other_refusals(plan_of, statements, message):
    with pytest.raises(ProgramError, match=message):
        plan_of(statements)


def test_a_log_lik_that_needs_random_numbers_is_refused(plan_of):
    generated = "} generated quantities { real e = normal_rng(0, 1); vector[N] log_lik = y * e;"
    with pytest.raises(ProgramError, match=r"random numbers \(line 7\)"):
        plan_of(LIKELIHOOD, generated, likelihood="log_lik")


def test_a_multiplier_inside_a_function_is_seen(plan_of):
    function = "functions { real f_lpdf(real y, real s, int k) { return k * normal_lpdf(y | 0, s); } }"
    plan = plan_of("for (n in 1:N) y[n] ~ f(sigma, g[n]);", opening=function + OPENING)
    assert [summand.multipliers for summand in plan.summands] == [("g",)]


def test_repeats_in_a_loop_count_as_a_multiplier(plan_of):
    plan = plan_of("for (n in 1:N) for (r in 1:g[n]) y[n] ~ normal(0, sigma);")
    assert [summand.multipliers for summand in plan.summands] == [("g",)]


@pytest.mark.parametrize(
    ("statements", "hierarchical", "scaled"),
    [
        (f"beta ~ normal(0, 1); {LIKELIHOOD}", set(), set()),
        ("u ~ normal(0, sigma); y ~ normal(u[g], 1);", {"u"}, set()),
        ("u[2:N] ~ normal(u[1:N - 1], 1); y ~ normal(u, 1);", {"u"}, set()),
        ("u ~ std_normal(); y ~ normal(sigma * u[g], 1);", set(), {"u"}),
    ],
)
def test_hints_of_group_level_parameters(plan_of, statements, hierarchical, scaled):
    plan = plan_of(statements)
    assert (plan.hierarchical, plan.scaled) == (hierarchical, scaled)
