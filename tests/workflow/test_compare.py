import arviz_stats
import numpy as np
import pytest
import statsmodels.api as sm
from arviz_stats.base import array_stats
from scipy import stats

import sandwich_stan as ss
from sandwich_stan.errors import OptionError, SandwichWarning, StorageError

RUN = {"seed": 1, "chains": 2}


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(300), rng.normal(size=300)])
    return {"X": X, "y": rng.poisson(np.exp(X @ [0.7, 0.3]) * rng.gamma(1.5, 1 / 1.5, 300))}


@pytest.fixture(scope="module")
def fits(counts):
    return {name: ss.sample(f"{name}_regression", counts, **RUN) for name in ("poisson", "negative_binomial")}


def test_independent_rows_agree_with_arviz(fits):
    table = ss.compare(fits)
    loo = {name: arviz_stats.loo(fit.to_arviz(adjusted=False), pointwise=True) for name, fit in fits.items()}
    assert table.index.tolist() == ["negative_binomial", "poisson"]
    for name, theirs in loo.items():
        assert table.loc[name, ["elpd", "se", "p_loo"]].tolist() == pytest.approx(
            [theirs.elpd, theirs.se, theirs.p], rel=1e-8
        )
        assert table.loc[name, "max_pareto_k"] == pytest.approx(float(theirs.pareto_k.max()))
    difference = (loo["poisson"].elpd_i - loo["negative_binomial"].elpd_i).values
    assert table["elpd_diff"].tolist() == pytest.approx([0, difference.sum()])
    assert table["dse"].tolist() == pytest.approx([0, np.sqrt(300 * difference.var())])
    assert table.loc["poisson", "p_vuong"] < 0.001
    assert table["warnings"].tolist() == ["", ""]


def test_tic_agrees_with_statsmodels(fits, counts):
    plain, robust = (
        sm.Poisson(counts["y"], counts["X"]).fit(disp=0, cov_type=x) for x in ("nonrobust", "HC0")
    )
    penalty = np.trace(np.linalg.solve(plain.cov_params(), robust.cov_params()))
    assert ss.compare(fits).loc["poisson", "tic"] == pytest.approx(-2 * (plain.llf - penalty), abs=1e-3)


def test_a_right_nested_model_is_not_told_apart(fits, counts):
    noise = np.random.default_rng(2).normal(size=(300, 2))
    larger = ss.sample("negative_binomial_regression", counts | {"X": np.hstack([counts["X"], noise])}, **RUN)
    second = ss.compare({"larger": larger, "right": fits["negative_binomial"]}).iloc[1]
    assert second["p_vuong"] >= second["p_distinct"] > 0.05


def exact_scores(y, cluster, eta=1.0):
    """Each cluster's log density given the others, under N(theta, 1) with a N(0, 1) prior."""
    scores = []
    for held in (cluster == g for g in np.unique(cluster)):
        precision = 1 + eta * (~held).sum()
        mean = np.full(held.sum(), eta * y[~held].sum() / precision)
        scores.append(stats.multivariate_normal.logpdf(y[held], mean, np.eye(held.sum()) + 1 / precision))
    return np.array(scores)


def test_clusters_are_left_out_whole_from_plain_and_tempered_fits():
    rng = np.random.default_rng(3)
    cluster = rng.integers(25, size=200)
    y = 0.5 * rng.normal(size=25)[cluster] + rng.normal(size=200)
    data = {"y": y, "theta_prior_mean": 0, "theta_prior_sd": 1}
    plain = ss.sample("normal_location", data, cluster=cluster, seed=1)
    tempered = ss.temper("normal_location", data, 0.1, cluster=[f"c{100 - g}" for g in cluster], seed=1)
    table = ss.compare({"plain": plain, "tempered": tempered})
    exact = exact_scores(y, cluster), exact_scores(y, cluster, 0.1)
    for name, scores in zip(("plain", "tempered"), exact, strict=True):
        assert table.loc[name, "elpd"] == pytest.approx(scores.sum(), abs=0.6)
        assert table.loc[name, "se"] == pytest.approx(array_stats.loo_summary(scores, scores)[1], rel=0.01)
    assert table["dse"].max() == pytest.approx(np.sqrt(25 * np.subtract(*exact).var()), rel=0.1)


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_high_pareto_k_is_refitted_or_reported(tmp_path):
    cluster = np.append(np.zeros(300, int), np.arange(1, 31))
    y = np.random.default_rng(4).normal(size=330) + 0.3 * (cluster == 0)
    fit = ss.sample(
        "normal_location", {"y": y, "theta_prior_mean": 0, "theta_prior_sd": 1}, cluster=cluster, seed=1
    )
    refitted = ss.compare({"only": fit}).loc["only"]
    assert refitted["refitted"] == 1
    assert refitted["elpd"] == pytest.approx(exact_scores(y, cluster).sum(), abs=0.3)
    with pytest.warns(SandwichWarning, match="Pareto k is above 0.70 for cluster 0"):
        unrefitted = ss.compare({"only": fit}, refits=0).loc["only"]
    assert unrefitted["max_pareto_k"] > 0.7
    assert "Pareto k" in unrefitted["warnings"]
    with pytest.raises(StorageError, match="refits is 0"):
        ss.compare({"only": ss.load(fit.save(tmp_path / "fit.nc"))}, refits=0)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: {key: values[:-1] for key, values in d.items()}, {}, "different rows"),
        (lambda d: d | {"y": d["y"] + 1}, {}, "different outcomes"),
        (lambda d: d, {"cluster": np.arange(300) // 3}, "different units"),
        (lambda d: d, {"weights": 1 + np.arange(300) % 2}, "weight their rows differently"),
    ],
)
def test_fits_of_different_things_are_refused(fits, counts, change, options, message):
    other = ss.sample("poisson_regression", change(counts), **options, **RUN)
    with pytest.raises(OptionError, match=message):
        ss.compare({"one": fits["poisson"], "other": other})


def test_only_posteriors_are_compared(fits):
    with pytest.raises(OptionError, match="got a list"):
        ss.compare(list(fits.values()))
    with pytest.raises(OptionError, match="holds no posterior"):
        ss.compare({"one": fits["poisson"], "other": fits["poisson"].estimate})
    with pytest.raises(OptionError, match="refits is -1"):
        ss.compare(fits, refits=-1)


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_log_y_needs_its_jacobian(programs):
    rng = np.random.default_rng(5)
    x = rng.normal(size=150)
    data = {"N": 150, "x": x, "y": np.exp(0.3 * x + 0.5 * rng.normal(size=150))}
    forms = {"lognormal": 1, "no Jacobian": 2, "Jacobian": 3, "normal": 4, "by hand": 6, "kinked": 7}
    fits = {
        name: ss.sample(programs / "outcome_forms.stan", data | {"form": k}, **RUN)
        for name, k in forms.items()
    }
    bare = fits.pop("no Jacobian")
    table = ss.compare(fits)
    assert table.loc["Jacobian", "elpd"] == pytest.approx(table.loc["lognormal", "elpd"], abs=0.4)
    assert table.iloc[1]["p_vuong"] == 1
    assert table.loc["kinked", "tic"] == pytest.approx(-2 * table.loc["kinked", "elpd"], abs=3)
    for other in fits.values():
        with pytest.raises(OptionError, match="without its Jacobian"):
            ss.compare({"bare": bare, "other": other})
    assert ss.compare({"bare": bare, "again": bare})["elpd_diff"].tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_multilevel_model_predicts_new_groups(programs):
    rng = np.random.default_rng(6)
    group = np.repeat(np.arange(30), 6)
    y = 1.5 * rng.normal(size=30)[group] + rng.normal(size=180)
    data = {"N": 180, "K": 1, "X": np.ones((180, 1)), "y": y, "form": 1, "fixed_scale": 1, "J": 30}
    data |= {"group": group + 1, "L": 0, "level": group, "S": 0, "B": np.zeros((180, 0))}
    fit = ss.sample(programs / "mixed_effects.stan", data, **RUN)
    pooled = ss.sample("normal_regression", data, cluster=group, **RUN)
    table = ss.compare({"pooled": pooled, "multilevel": fit})

    # With the groups' effects integrated out, importance sampling leaves each group out accurately.
    beta, sigma, tau = (fit.stan_variable(name, adjusted=False).ravel() for name in ("beta", "sigma", "tau"))
    marginal = [
        stats.multivariate_normal.pdf(y.reshape(30, 6), np.full(6, b), s**2 * np.eye(6) + t**2)
        for b, s, t in zip(beta, sigma, tau, strict=True)
    ]
    assert table.index[0] == "multilevel"
    assert table.loc["multilevel", "elpd"] == pytest.approx(
        -np.log(np.mean(1 / np.array(marginal), 0)).sum(), abs=2.5
    )
    assert table.loc["multilevel", "refitted"] > 15
    assert np.isnan(table.loc["pooled", "p_vuong"])

    assert fit.check_predictions().coverage["observed"].to_numpy() == pytest.approx([0.5, 0.8, 0.95], abs=0.1)
    diagnosis = fit.diagnose()
    assert diagnosis.coverage.index.tolist() == ["beta[1]", "sigma", "tau[1]"]
    assert len(diagnosis.influence) == 30
    with pytest.raises(OptionError, match="does not apply to a multilevel model"):
        ss.temper(programs / "mixed_effects.stan", data, "trace")


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_units_with_their_own_intercepts_are_all_refitted():
    cluster = np.arange(60) % 6
    rng = np.random.default_rng(7)
    data = {"X": np.column_stack([rng.normal(size=60), np.eye(6)[cluster]]), "y": rng.normal(size=60)}
    row = ss.compare({"fixed": ss.sample("normal_regression", data, cluster=cluster, **RUN)}, refits=2).iloc[
        0
    ]
    assert row["refitted"] == 6
    assert "predicted from the prior" in row["warnings"]
    assert "up to 3 at a time" in row["warnings"]


def test_a_loaded_fit_answers_the_same(fits, tmp_path):
    loaded = {name: ss.load(fit.save(tmp_path / f"{name}.nc")) for name, fit in fits.items()}
    assert ss.compare(loaded).equals(ss.compare(fits))
    assert ss.compare(loaded, refits=0).equals(ss.compare(fits, refits=0))
    assert str(loaded["poisson"].diagnose()) == str(fits["poisson"].diagnose())
    assert str(loaded["poisson"].check_predictions()) == str(fits["poisson"].check_predictions())


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_counted_rows_answer_as_their_copies_do(programs):
    rng = np.random.default_rng(8)
    X, y, copies = (
        np.column_stack([np.ones(50), rng.normal(size=50)]),
        rng.uniform(1, 3, 50),
        rng.integers(1, 6, 50),
    )

    def fit(rows, **changes):
        data = {"N": len(rows), "X": X[rows], "y": y[rows], "w": copies[rows], "censoring": 0 * rows, "M": 1}
        data |= {"picked": [1], "lower_end": 0, "upper_end": 4, "N_censored": 0, "form": 18 if changes else 1}
        return ss.sample(programs / "forms_continuous.stan", data, **changes, **RUN)

    counted, expanded = fit(np.arange(50), frequency="w"), fit(np.arange(50).repeat(copies))
    ours, theirs = (ss.compare({"only": one}).loc["only", ["elpd", "se"]] for one in (counted, expanded))
    assert ours.tolist() == pytest.approx(theirs.tolist(), abs=0.4)
    assert counted.diagnose().eigenvalues == pytest.approx(expanded.diagnose().eigenvalues, abs=0.15)
    ours, theirs = (one.check_predictions().coverage for one in (counted, expanded))
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), abs=0.06)
