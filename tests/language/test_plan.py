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
        "y ~ normal(beta[1] * tcrossprod(X) * y, sigma);",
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


def test_a_spatial_lag_in_a_loop_is_joint(plan_of):
    # A loop may run no times, so its refusal waits for the data.
    plan = plan_of(
        "vector[N] mu = tcrossprod(X) * y;", "for (n in 1:N) y[n] ~ normal(beta[1] * mu[n], sigma);"
    )
    assert [summand.role for summand in plan.summands] == ["joint"]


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


@pytest.mark.parametrize(
    "statement",
    [
        "{ real l = normal_lpdf(y[n] | 0, sigma); l *= g[n]; target += l; }",
        "target += log(pow(exp(normal_lpdf(y[n] | 0, sigma)), g[n]));",
        "target += f(y[n], sigma, g[n]);",
        "{ real l = f(y[n], sigma, g[n]); target += l; }",
        "target += g[n] * (y[n] * log(sigma) - sigma);",
        "target += g[n] * log(sigma * u[n]);",
        "rep_vector(y[n], g[n]) ~ normal(0, sigma);",
        "{ int k = 0; while (k < g[n]) { y[n] ~ normal(0, sigma); k += 1; } }",
    ],
)
def test_multipliers_in_other_spellings(plan_of, statement):
    function = "real f(real y, real s, int k) { real l = normal_lpdf(y | 0, s); return k * l; }"
    plan = plan_of(f"for (n in 1:N) {statement}", opening=f"functions {{ {function} }}{OPENING}")
    assert {name for summand in plan.summands for name in summand.multipliers} == {"g"}


def test_a_walk_along_ragged_rows_is_no_multiplier(plan_of):
    plan = plan_of("int k = 1; for (j in 1:M) for (r in 1:first[j]) { y[k] ~ normal(0, sigma); k += 1; }")
    assert [summand.multipliers for summand in plan.summands] == [()]


WIDER = (
    OPENING.replace("real s;", "real s; matrix[M, K] Z;")
    .replace("real centre", "real half = N / 2.0; real centre")
    .replace("vector[N] u;", "vector[N] u; vector<lower=s>[K] above;")
)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("target += M * log1m(Phi(s / sigma));", "may count rows"),
        ("target += -half * log(sigma);", "number of rows"),
        ("target += logistic_lcdf(Z * beta | 0, 1);", "the data Z"),
        ("target += -sum(exp(Z * beta));", "the data Z"),
        ("above ~ normal(Z[1:K] * beta, sigma);", "censored outcomes"),
    ],
)
def test_terms_that_may_stand_for_more_rows_are_not_taken_as_prior(plan_of, statement, reason):
    with pytest.raises(ProgramError, match=reason):
        plan_of(LIKELIHOOD, statement, opening=WIDER)


@pytest.mark.parametrize(
    ("statements", "roles"),
    [
        ("target += normal_lpdf(u[n] | 0, sigma) - normal_lccdf(0 | 0, sigma);", ["prior", "prior"]),
        ("u[n] ~ normal(1, sigma); target += -log(Phi(1 / sigma));", ["prior", "doubt"]),
        ("target += -log(u[n]);", ["doubt"]),
        ("target += -log1m_exp(-sigma);", ["likelihood"]),
    ],
)
def test_a_prior_in_the_loop_over_rows_is_not_taken_as_likelihood(plan_of, statements, roles):
    plan = plan_of(f"for (n in 1:N) {{ y[n] ~ normal(0, u[n]); {statements} }}")
    assert [summand.role for summand in plan.summands] == ["likelihood", *roles]


@pytest.mark.parametrize(
    "statements",
    [
        "for (n in 1:N) target += e[n] - log_sum_exp(e[n:N]);",
        "real d = 0; for (n in 1:N) { d = log_sum_exp(d, e[n]); target += e[n] - d; }",
        "real d = 0; for (n in 1:N) { d += exp(e[n]); target += g[n] * (e[n] - log(d)); }",
        "for (i in 1:N) for (j in 1:N) y[i] ~ normal(beta[1] * y[j], sigma);",
        "for (i in 1:N) y[i] - y ~ normal(0, sigma);",
        "target += sum(e[first]); for (j in 1:M) target += -log_sum_exp(e[first[j]:second[j]]);",
    ],
)
def test_terms_that_share_their_rows_are_joint(plan_of, statements):
    assert "joint" in {summand.role for summand in plan_of("vector[N] e = X * beta;", statements).summands}


@pytest.mark.parametrize(
    "statements",
    [
        "for (n in 2:N) target += log(sigma + sum(exp(-beta[1] * (y[n] - y[1:n - 1]))));",
        "for (j in 1:M) { y[first[j]] ~ normal(0, sigma);"
        "for (t in first[j] + K:second[j]) y[t] ~ normal(dot_product(y[t - K:t - 1], beta), sigma); }",
        "target += -0.5 * (y - X * beta)' * (y - X * beta) / sigma ^ 2 - N * log(sigma);",
        "target += -N * mean(square(y - X * beta));",
        "target += normal_lpdf(y | beta[g], sigma) - normal_lccdf(0 | beta[g], sigma);",
    ],
)
def test_likelihoods_that_split_into_rows(plan_of, statements):
    assert {summand.role for summand in plan_of(statements).summands} == {"likelihood"}


@pytest.mark.parametrize(
    ("statements", "slot"),
    [
        (
            "vector[N] e = X * beta;"
            "for (j in 1:M) target += e[first[j]] - log_sum_exp(e[first[j]:second[j]]);",
            "sandwich_slot_e[first[j]:second[j]]",
        ),
        (
            "for (j in 1:M) { vector[K] e = X[first[j]:second[j]] * beta; target += e[1] - log_sum_exp(e); }",
            "sandwich_slot_e",
        ),
    ],
)
def test_the_terms_of_one_choice_set_share_a_row(plan_of, statements, slot):
    terms = plan_of(statements).derived.partition("The log-likelihood of each row")[2]
    assert terms.count(f"sandwich_row[sandwich_latest({slot})]") == 2


def test_a_scale_inside_a_glm_is_a_hint(plan_of):
    assert plan_of("y ~ normal_id_glm(sigma * X, 0, beta, 1);").scaled == {"beta"}


SCALARS = """functions {
  real binomial_kernel(real p, real k) { return k * log(p); }
  real exponential_kernel(real x, real rate) { return log(rate) - rate * x; } }
data { int N; int K; int n; vector[N] y; matrix[N, K] X; real a; real b; vector[K] m; matrix[K, K] Q;
  vector[n] other; } transformed data { real logged = log(a); real average = mean(other);
  real less = a - 1; } parameters { vector[K] beta; real mu; real<lower=0> sigma; real<lower=0, upper=1> p;
  simplex[K] shares; } model {
"""


@pytest.mark.parametrize(
    "statements",
    [
        "target += -0.5 * square((a - mu) / sigma) - log(sigma);",
        "target += -0.5 * square((mu - a) / sigma);",
        "target += -0.5 * square((a - mu) / b);",
        "target += -0.5 * ((logged - mu) / b) ^ 2;",
        "target += -0.5 * square(average - mu);",
        "mu ~ normal(0, 9); target += -0.5 * square((mu - a) / b);",
        "real gap = a - mu; target += -abs(gap);",
        "target += -square(dot_product(m, beta) - a);",
        "target += -0.5 * square(a / sigma);",
        "target += log(sigma) - a * sigma;",
        "sigma ~ gamma(2, 2); target += -a * sigma;",
        "target += a * mu - exp(mu);",
        "target += log1m_exp(-a * sigma);",
        "real eta = mu + beta[1] * a; target += log_inv_logit(eta);",
        "target += a * log(p) + (b - a) * log1m(p);",
        "target += -a / 2 * log(sigma) - b / square(sigma);",
        "target += -a * log(sigma); (mu - 1) / sigma ~ std_normal();",
        "target += -average * log(sigma);",
        "target += log(a * sigma) - a * sigma;",
        "target += -(a / sigma) ^ b;",
        "target += -0.5 * square(a - mu) / square(b * sigma);",
        "target += a * log1m(Phi(mu / sigma));",
        "target += lmultiply(a, p);",
        "target += log(p ^ a);",
        "target += dot_product(m, log(shares));",
        "vector[K] each = m .* log(shares); target += sum(each);",
        "target += binomial_kernel(p, a);",
        "target += a > 0 ? log(p) : log1m(p);",
    ],
)
def test_a_hand_written_term_that_may_model_a_datum_is_refused(plan_of, statements):
    def roles(**options):
        plan = plan_of(LIKELIHOOD, statements, opening=SCALARS, **options)
        plan.refuse_unsplit(plan.summands)
        return {summand.role for summand in plan.summands[1:]}

    with pytest.raises(ProgramError, match=r"line 9: .*\n.*written by hand and reads (a|m|other),"):
        roles()
    assert roles(likelihood=(8,)) == {"prior"}


def test_a_term_repeated_by_a_count_is_in_doubt(plan_of):
    plan = plan_of(LIKELIHOOD, "for (i in 1:n) target += log(p);", opening=SCALARS)
    assert plan.summands[1].reason == "reads the integer n, which may count rows"


@pytest.mark.parametrize(
    "statements",
    [
        "mu ~ normal(a, b); target += gamma_lpdf(sigma | a, b);",
        "target += -0.5 * square((mu - a) / b) - log(b);",
        "target += -(mu - a) ^ 2 / (2 * b ^ 2);",
        "target += -0.5 * b * square(mu - a);",
        "target += -log(sigma) - 0.5 * square((log(sigma) - a) / b);",
        "target += -a * sigma;",
        "target += -a * log(sigma);",
        "target += -log(a * sigma);",
        "target += -(a + 1) * log(square(sigma)) - b / square(sigma) + log(2 * sigma);",
        "target += less * log(sigma) + lmultiply(b - 1, p);",
        "target += (a - 1) * log(sigma) - (sigma / b) ^ a;",
        "target += -a * sum(pow(abs(beta), b));",
        "target += -dot_self(beta) / (2 * a * square(sigma));",
        "target += -log1p(square(mu / (a * sigma)));",
        "target += -a * sqrt(-log1m(square(p)));",
        "target += -0.5 * trace(Q * inverse(beta * beta'));",
        "target += exponential_kernel(sigma, a);",
        "target += (a - 1) * log(p) + (b - 1) * log1m(p);",
        "target += (a - 1) * log(sigma) - b * sigma;",
        "target += -(a + 1) * log(sigma) - b / sigma;",
        "target += -log1p(square(sigma / a));",
        "target += -(a + 1) / 2 * log1p(square(mu) / a);",
        "target += dot_product(m - 1, log(shares));",
        "target += -a * sum(abs(beta)) / sigma - K * log(sigma);",
        "beta ~ normal(0, 9); target += -a * dot_self(beta);",
        "for (k in 1:K) target += -a * abs(beta[k]);",
        "for (k in 1:K) target += -0.5 * square((beta[k] - m[k]) / sigma) - log(sigma);",
        "target += -0.5 * quad_form(Q, beta - m);",
        "target += -0.5 * sigma * beta' * Q * beta;",
        "target += -0.5 * dot_self(Q * beta);",
        "target += -0.5 * (K + 3) * log_determinant(beta * beta' + Q);",
        "target += -0.5 * square((beta[1] - mu) / b);",
        "real x = a + (b - a) * p; x ~ normal(0, 1); target += log(x - a) + log(b - x);",
        "real x = a * exp(mu); x ~ normal(0, 1); target += log(x);",
        "if (a > 0) target += -log(sigma); else target += -sigma;",
    ],
)
def test_hyperparameters_in_the_data_leave_a_prior_a_prior(plan_of, statements):
    _, *priors = plan_of(LIKELIHOOD, statements, opening=SCALARS).summands
    assert {summand.role for summand in priors} == {"prior"}


@pytest.mark.parametrize(
    ("declarations", "hierarchical"),
    [
        ("vector<lower=0, upper=sigma>[N] u;", {"u"}),
        ("array[N] real<lower=-2 * sigma> u;", {"u"}),
        ("vector<multiplier=sigma>[N] u;", {"u"}),
        ("tuple(vector<upper=sigma>[N], real) u;", {"u"}),
        ("vector[N] u; real<lower=max(u)> top;", {"u"}),
        ("vector<lower=s, upper=max(y)>[N] u; real<upper=sigma> below;", set()),
    ],
)
def test_declared_bounds_tie_parameters(plan_of, declarations, hierarchical):
    assert (
        plan_of(LIKELIHOOD, opening=OPENING.replace("vector[N] u;", declarations)).hierarchical
        == hierarchical
    )


def lag_program(transformed):
    return f"""functions {{ real near(matrix A, vector v, int i) {{ return A[i] * v; }}
  vector spread(matrix A, vector v) {{ return A * v; }} }}
data {{ int N; int K; int E; vector[N] y; matrix[N, K] X; matrix[N, N] W; vector[N] time; array[N] int g;
  array[N, K] int listed; array[E] int from; array[E] int to; vector[E] w; array[N + 1] int starts;
  vector[K] m; }} transformed data {{ vector[N] lag = rep_vector(0, N);
  {transformed} }}
parameters {{ vector[K] beta; real rho; real<lower=0> sigma; }}
model {{
"""


LAGGED = "y ~ normal(rho * lag + X * beta, sigma);"


def lags_of(plan):
    return {(item.lag.line, item.lag.matrix) for item in plan.summands if item.lag}


@pytest.mark.parametrize(
    "transformed",
    [
        "lag = W * y;",
        "lag = (y' * W')';",
        "lag = W * (y - mean(y)) ./ time;",
        "vector[N] z = log(y); vector[N] sums = W * z; lag = sums / sd(sums);",
        "for (i in 1:N) lag[i] = dot_product(W[i], y);",
        "for (i in 1:N) lag[i] = sum(W[i]' .* y);",
        "for (i in 1:N) lag[i] = near(W, y, i);",
        "lag = spread(W, y);",
        "for (i in 1:N) lag[i] = (W')[i] * y;",
        "real t; for (i in 1:N) { t = 0; for (j in 1:N) t += W[i, j] * y[j]; lag[i] = t; }",
        "for (t in 1:K) lag[from[t]:to[t]] = W * y[from[t]:to[t]];",
        "for (i in 1:N) for (j in 1:N) lag[i] += W[i, j] * y[j];",
        "for (i in 1:N) { real t = 0; for (j in 1:N) if (W[i, j] > 0) t = t + y[j]; lag[i] = t; }",
    ],
)
def test_a_lag_by_a_data_matrix_waits_for_the_data(plan_of, transformed):
    plan = plan_of(LAGGED, opening=lag_program(transformed))
    assert {matrix for _, matrix in lags_of(plan)} == {"W"}


@pytest.mark.parametrize("likelihood", [None, "log_lik"])
@pytest.mark.parametrize(
    "transformed",
    [
        "matrix[N, N] V = W / 2; lag = V * y;",
        "lag = (W + W') * y;",
        "lag = csr_matrix_times_vector(N, N, w, to, starts, y);",
        "for (i in 1:N) for (j in 1:N) if (i != j && g[i] == g[j]) lag[i] += y[j];",
        "for (i in 1:N) lag[i] = mean(y[listed[i]]);",
        "for (i in 1:N) for (k in 1:K) { int j = listed[i, k]; lag[i] += y[j] / K; }",
        "for (i in 1:N) for (e in starts[i]:starts[i + 1] - 1) lag[i] += w[e] * y[to[e]];",
        "for (e in 1:E) lag[from[e]] += y[to[e]];",
        "for (i in 1:N) for (j in i + 1:N) { lag[i] += y[j]; lag[j] += y[i]; }",
        "for (i in 1:N) for (j in max(1, i - K):min(N, i + K)) if (i != j) lag[i] += y[j];",
        "for (i in 1:N) for (j in 1:N) if (j == i - 1 || i == j - 1) lag[i] += y[j];",
        "for (i in 1:N) for (j in 1:N) { if (j == i - 1) lag[i] += y[j]; if (j == i + 1) lag[i] += y[j]; }",
        "matrix[N, N] L; for (t in 2:N) { L[t, t - 1] = 1; L[t - 1, t] = 1; } lag = L * y;",
        "matrix[N, N] L; for (e in 1:E) L[from[e], to[e]] = 1; lag = L * y;",
        "real t; for (i in 1:N) { t = 0; for (k in 1:K) t += y[listed[i, k]]; lag[i] = t / K; }",
        "vector[K] t; for (n in 1:N) t[g[n]] += y[n]; lag = (t[g] - y) ./ (m[g] - 1);",
        "vector[K] t; for (n in 1:N) t[g[n]] += y[n]; vector[K] v = t ./ m; for (n in 1:N) lag[n] = v[g[n]];",
        "vector[K] t; for (k in 1:K) for (n in 1:N) if (g[n] == k) t[k] += y[n] / m[k]; lag = t[g];",
        "for (i in 2:N - 1) lag[i] = (y[i - 1] + y[i + 1]) / 2;",
    ],
)
def test_a_spatial_lag_in_transformed_data_is_refused(plan_of, transformed, likelihood):
    generated = "} generated quantities { vector[N] log_lik = -square(y - rho * lag);"
    with pytest.raises(ProgramError, match=r"line 9: .*\n.*spatial lag of the outcome, computed on line 6"):
        plan_of(LAGGED, generated, opening=lag_program(transformed), likelihood=likelihood)


@pytest.mark.parametrize(
    "statements",
    [
        "y - rho * lag ~ normal(X * beta, sigma);",
        "target += -0.5 * dot_self(y - rho * lag - X * beta) / sigma ^ 2 - N * log(sigma);",
        "vector[N] mu = rho * lag; for (n in 1:N) y[n] ~ normal(mu[n], sigma);",
        "y ~ normal_id_glm(append_col(X, lag), 0, append_row(beta, rho), sigma);",
    ],
)
def test_a_spatial_lag_is_seen_in_any_form_of_likelihood(plan_of, statements):
    assert lags_of(plan_of(statements, opening=lag_program("lag = W * y;"))) == {(6, "W")}


@pytest.mark.parametrize(
    "transformed",
    [
        "lag[2:N] = y[1:N - 1];",
        "lag = append_row(0, head(y, N - 1));",
        "lag = cumulative_sum(y) - y;",
        "lag = y[g];",
        "for (t in 2:N) lag[t] = 0.9 * lag[t - 1] + y[t - 1];",
        "for (t in 2:N) lag[t] = mean(y[1:t - 1]);",
        "for (t in K + 1:N) lag[t] = dot_product(m, y[t - K:t - 1]);",
        "for (t in 2:N) lag[t] = W[t, 1:t - 1] * y[1:t - 1];",
        "for (t in 2:N) for (j in 1:t - 1) lag[t] += W[t, j] * y[j];",
        "for (t in 1:N) for (j in 1:N) if (time[j] < time[t]) lag[t] += y[j];",
        "for (t in 1:N) for (j in 1:N) if (g[j] == g[t] && time[j] == time[t] - 1) lag[t] = y[j];",
        "real total = 0; for (t in 2:N) { total += y[g[t - 1]]; lag[g[t]] = total; }",
        "matrix[N, N] L = rep_matrix(0, N, N); for (t in 2:N) L[t, t - 1] = 1; lag = L * y;",
        "lag = W * time;",
        "real last; for (t in 2:N) { last = 0; for (j in 1:t - 1) last += y[j]; lag[t] = last; }",
        "real total = 0; for (n in 1:N) for (j in 1:N) total += W[n, j] * y[j]; lag = time / total;",
        "matrix[N, N] H = X * inverse(X' * X) * X'; lag = time * sd(y - H * y);",
        "real scale = sqrt(y' * W * y); lag = time / scale;",
        "for (t in 1:N) for (j in 1:N) if (g[j] == g[t] && time[j] == time[t] - 1) lag[t] += y[j];",
        "for (t in 1:N) for (j in 1:N) { real gap = time[t] - time[j]; if (gap > 0) lag[t] += y[j] / gap; }",
        "for (t in 1:N) for (j in 1:N) lag[t] += (j < t) * y[j];",
        "for (t in 1:N) for (j in 1:N) { if (j >= t) break; lag[t] += y[j]; }",
        "matrix[N, N] L; for (t in 3:N) { L[t, t - 1] = 1; L[t, t - 2] = -1; } lag = L * y;",
        "matrix[N, N] L; for (t in 1:N - 1) L[t + 1, t] = 1; lag = L * y;",
        "matrix[N, N] L; for (t in 1:N) for (j in 1:N) L[t, j] = j < t ? 1 : 0; lag = L * y;",
        "matrix[N, N] L; L[2:N, 1:N - 1] = identity_matrix(N - 1); lag = L * y;",
        "matrix[N, N] L; for (t in 1:N) if (g[t] > 0) L[t, g[t]] = 1; lag = L * y;",
        "vector[K] t; for (n in 1:N) { lag[n] = t[g[n]]; t[g[n]] += y[n]; }",
        "vector[K] t; for (n in 1:N) t[g[n]] += y[n]; for (n in 1:N) if (g[n] > 1) lag[n] = t[g[n] - 1];",
        "vector[K] t; for (n in 1:N) t[g[n]] += time[n]; lag = t[g];",
        "lag = X * (inverse(X' * X) * X' * y);",
        "real total = 0; for (e in 1:E) total += y[to[e]]; lag = time / total;",
    ],
)
def test_time_lags_and_covariates_are_not_spatial(plan_of, transformed):
    plan = plan_of(LAGGED, opening=lag_program(transformed))
    assert [(item.role, item.lag) for item in plan.summands] == [("likelihood", None)]


def test_an_outcome_that_is_centred_in_its_groups_is_no_lag(plan_of):
    opening = lag_program("vector[K] means; for (n in 1:N) means[g[n]] += y[n] / m[g[n]];")
    assert lags_of(plan_of("y - means[g] ~ normal(X * beta, sigma);", opening=opening)) == set()


def test_an_outcome_that_is_whitened_in_transformed_data_is_no_lag(plan_of):
    plan = plan_of("lag ~ normal(W * X * beta, sigma);", opening=lag_program("lag = W * y;"))
    assert (plan.observed, lags_of(plan)) == (("lag",), set())


@pytest.mark.parametrize(
    ("residual", "lags"),
    [
        ("y - rho * W * y", {(9, "W")}),
        ("(identity_matrix(N) - rho * W) * y", {(9, "W")}),
        ("W * (y - X * beta)", set()),
        ("cholesky_decompose(add_diag(W, sigma)) \\ y", set()),
    ],
)
def test_a_log_lik_settles_whitened_rows_but_not_a_spatial_lag(plan_of, residual, lags):
    statements = f"e = {residual}; }} model {{ e ~ normal(0, sigma); }}"
    generated = "generated quantities { vector[N] log_lik = -square(e / sigma);"
    opening = lag_program("").replace("model {", "transformed parameters { vector[N] e;")
    assert lags_of(plan_of(statements, generated, opening=opening, likelihood="log_lik")) == lags


OPAQUE = """functions {
  vector shard(vector a, vector b, array[] real x, array[] int k) { return [normal_lpdf(x | a[1], 1)]'; }
  real early_lpdf(vector y, real s) { real t = 0;
    for (v in y) { if (v < 0) return negative_infinity(); t += normal_lpdf(v | 0, s); } return t; }
  vector less(vector y, real m) { for (v in y) if (v < 0) return y; return y - m; }
  void add_lp(vector y, real m) { for (v in y) { if (v < 0) return; v ~ normal(m, 1); } }
  real down(vector y, real m, int n) { return n ? normal_lpdf(y[n] | m, 1) + down(y, m, n - 1) : 0; } }
data { int N; int K; vector[N] y; array[K, 0] int none; }
transformed data { array[K, 5] real packed;
  for (k in 1:K) packed[k] = to_array_1d(segment(y, 5 * k - 4, 5)); }
parameters { real mu; array[K] vector[0] own; } model {
"""


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ("target += sum(map_rect(shard, [mu]', own, packed, none));", "map_rect.*reduce_sum"),
        ("vector[K] l = map_rect(shard, [mu]', own, packed, none); target += l;", "map_rect.*reduce_sum"),
        ("y ~ early(mu);", "early_lpdf, which returns from inside a loop"),
        ("vector[N] z = less(y, mu); z ~ std_normal();", "less, which returns from inside a loop"),
        ("add_lp(y, mu);", "add_lp, which returns from inside a loop"),
        ("target += down(y, mu, N);", "down, which calls itself"),
    ],
)
def test_rows_that_cannot_be_followed_are_not_called_joint(plan_of, statements, reason):
    with pytest.raises(ProgramError, match=f"(?s)line 12.*{reason}") as caught:
        plan_of(statements, opening=OPAQUE)
    assert "joint" not in str(caught.value)


@pytest.mark.parametrize(
    ("transformed", "statement", "observed"),
    [
        ("", "append_row(y, other) ~ normal(beta[1], sigma);", "sandwich_y_and_other"),
        ("vector[N + M] both = append_row(y, other);", "both ~ normal(beta[1], sigma);", "both"),
        ("", "append_row(y, m) ~ normal(append_row(X * beta, beta), sigma);", "y"),
    ],
)
def test_stacked_samples_are_one_outcome(plan_of, transformed, statement, observed):
    opening = OPENING.replace("real centre", f"{transformed} real centre").replace(" vector[N] u;", "")
    assert plan_of(statement, opening=opening).observed == (observed,)


@pytest.mark.parametrize(
    ("afterwards", "likelihood"), [("z *= 2;", "y .^ sigma ~ normal(X * beta, 1);"), ("", LIKELIHOOD)]
)
def test_a_sum_that_cannot_be_a_jacobian_stays_in_doubt(plan_of, afterwards, likelihood):
    transformed = f"vector[N] z = log(y); real total = sum(z); {afterwards} real centre"
    with pytest.raises(ProgramError, match="through a summary"):
        plan_of(likelihood, "target += sigma * total;", opening=OPENING.replace("real centre", transformed))
