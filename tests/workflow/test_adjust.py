import arviz_base
import cmdstanpy
import numpy as np
import pytest

import sandwich_stan as ss
from sandwich_stan.engine.build import build
from sandwich_stan.errors import DrawsError


@pytest.fixture(scope="module")
def program(programs):
    return programs / "constrained_scores.stan"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    kind = rng.choice([1, 2, 3], 100, p=[0.2, 0.3, 0.5])
    pair = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 100)
    return {"N": 100, "kind": kind, "pair": pair, "y": kind - 2 + rng.uniform(-4, 4, 100), "fault": 0}


@pytest.fixture(scope="module")
def plain(program, data, tmp_path_factory):
    """Fits of the user's own program by plain CmdStanPy, by the number of figures that it wrote."""
    model = cmdstanpy.CmdStanModel(exe_file=build(program.read_text()).executable)
    quick = {"chains": 2, "iter_warmup": 300, "iter_sampling": 500, "seed": 3, "show_progress": False}
    return {
        figures: model.sample(data, sig_figs=figures, output_dir=tmp_path_factory.mktemp("fit"), **quick)
        for figures in (6, 8, 18)
    }


def without_lp(fit):
    names = ("p", "L", "shift", "sigma")
    return arviz_base.from_dict({"posterior": dict(fit.draws_xr(list(names)).data_vars)})


@pytest.mark.parametrize("figures", [6, 8, 18])
@pytest.mark.parametrize(
    "form", [lambda fit: fit, lambda fit: fit.csv_files, arviz_base.from_cmdstanpy, without_lp]
)
def test_every_form_and_rounding_gives_the_same_draws(program, data, plain, form, figures):
    exact, fit = ss.adjust(plain[18], program, data), ss.adjust(form(plain[figures]), program, data)
    np.testing.assert_allclose(
        fit.stan_variable("p", adjusted=False), plain[18].stan_variable("p"), atol=1e-5
    )
    np.testing.assert_allclose(fit.draws.points, exact.draws.points, atol=1e-4)
    assert any("no lp__" in note for note in fit.record.notes) == (form is without_lp)


def test_adjusted_draws_keep_their_constraints_and_the_rest_is_recomputed(program, data, plain):
    fit = ss.adjust(plain[6], program, data)
    np.testing.assert_allclose(fit.stan_variable("p").sum(axis=1), 1, atol=1e-14)
    np.testing.assert_allclose(fit.stan_variable("shift").sum(axis=1), 0, atol=1e-14)
    np.testing.assert_allclose(np.linalg.norm(fit.stan_variable("L"), axis=2), 1, atol=1e-14)
    np.testing.assert_allclose(fit.stan_variable("variance"), fit.stan_variable("sigma") ** 2)
    assert not np.allclose(fit.stan_variable("sigma"), plain[6].stan_variable("sigma"), atol=1e-3)
    assert len(np.unique(fit.stan_variable("noise"))) == 1000


@pytest.mark.parametrize("figures", [6, 8, 18])
def test_one_changed_outcome_is_noticed(program, data, plain, figures):
    y = data["y"] + np.eye(100)[40] * 0.5
    with pytest.raises(DrawsError, match=r"did not come from this program and data.*lp__"):
        ss.adjust(plain[figures], program, {**data, "y": y})


def test_other_data_are_noticed_without_lp(program, data, plain):
    with pytest.raises(DrawsError, match=r"did not come from.*sigma"):
        ss.adjust(without_lp(plain[8]), program, {**data, "y": 1.1 * data["y"]})


def test_another_program_is_refused(data, plain):
    with pytest.raises(DrawsError, match="theta"):
        ss.adjust(plain[8], "normal_location", {"y": data["y"]})


def test_another_prior_is_refused(data):
    tree = ss.sample("normal_location", {"y": data["y"]}, seed=1).to_arviz(adjusted=False)
    with pytest.raises(DrawsError, match="same priors"):
        ss.adjust(tree, "normal_location", {"y": data["y"], "theta_prior_sd": 1})


def test_draws_that_break_a_constraint_or_hold_nan_are_refused(program, data, plain):
    tree = without_lp(plain[8]).copy(deep=True)
    tree.posterior["p"].values[0, 3] *= 1.01
    with pytest.raises(DrawsError, match="1 of 1,000 draws break the constraints"):
        ss.adjust(tree, program, data)
    tree.posterior["sigma"].values[0, 3] = np.nan
    with pytest.raises(DrawsError, match="sigma hold NaN"):
        ss.adjust(tree, program, data)


def test_weights_must_be_those_that_were_sampled_with(data):
    data, weights = {"y": data["y"]}, np.linspace(1, 3, 100)
    weighted, unweighted = (ss.sample("normal_location", data, weights=w, seed=1) for w in (weights, None))
    again = ss.adjust(weighted.to_arviz(adjusted=False), "normal_location", data, weights=weights, seed=1)
    np.testing.assert_allclose(again.stan_variable("theta"), weighted.stan_variable("theta"), atol=1e-7)
    with pytest.raises(DrawsError, match="sampled with those weights"):
        ss.adjust(unweighted.to_arviz(adjusted=False), "normal_location", data, weights=weights)
    with pytest.raises(DrawsError, match="did not come from"):
        ss.adjust(weighted.to_arviz(adjusted=False), "normal_location", data)
    with pytest.raises(DrawsError, match="adjusted already"):
        ss.adjust(unweighted.to_arviz(), "normal_location", data)


@pytest.mark.parametrize("sampled_with", [None, np.linspace(1.2, 0.8, 100), np.linspace(0.8, 1.2, 100)])
def test_weights_are_never_taken_on_trust(data, sampled_with):
    # The weights move the posterior by a tenth of its sd.
    data, weights = {"y": data["y"] / 2 + np.linspace(0, 0.3, 100)}, np.linspace(0.8, 1.2, 100)
    tree = ss.sample("normal_location", data, weights=sampled_with, seed=1).to_arviz(adjusted=False)
    posterior = {"theta": tree.posterior["theta"].values}
    # Beside a large constant, six figures keep lp__ only to the nearest 10.
    coarse = {"lp": (tree.sample_stats["lp"].values - 2e6).round(-1)}
    for stats, cause in (({}, "no lp__"), ({"sample_stats": coarse}, "too few figures")):
        draws = arviz_base.from_dict({"posterior": posterior, **stats})
        with pytest.raises(DrawsError, match=f"cannot be shown.*{cause}"):
            ss.adjust(draws, "normal_location", data, weights=weights)
    if np.array_equal(sampled_with, weights):
        theta = ss.adjust(tree, "normal_location", data, weights=weights).stan_variable("theta")
        assert theta.mean() == pytest.approx(np.average(data["y"], weights=weights), abs=0.01)
    else:
        with pytest.raises(DrawsError, match="sampled with those weights"):
            ss.adjust(tree, "normal_location", data, weights=weights)


def test_equal_weights_need_no_proof(data):
    data = {"y": data["y"]}
    fit = ss.sample("normal_location", data, seed=1)
    draws = arviz_base.from_dict({"posterior": {"theta": fit.to_arviz(False).posterior["theta"].values}})
    again = ss.adjust(draws, "normal_location", data, weights=np.full(100, 7), seed=1)
    np.testing.assert_allclose(again.stan_variable("theta"), fit.stan_variable("theta"), atol=1e-6)


def test_random_transformed_data_follow_the_samplers_seed(programs, data, tmp_path):
    program, data = programs / "awkward_posterior.stan", {"form": 2, "N": 100, "y": data["y"], "jitter": 5}
    fit = ss.sample(program, data, seed=11, output_dir=tmp_path)
    tree = fit.to_arviz(adjusted=False)
    for again in (ss.adjust(tmp_path.glob("*.csv"), program, data), ss.adjust(tree, program, data, seed=11)):
        np.testing.assert_allclose(again.transform, fit.transform, atol=1e-6)
    with pytest.raises(DrawsError, match="seed="):
        ss.adjust(tree, program, data)
    with pytest.raises(DrawsError, match="the seed that made them"):
        ss.adjust(tree, program, data, seed=12)


@pytest.mark.filterwarnings("ignore:A few units")
def test_true_draws_are_never_refused_whatever_the_scale_and_rounding():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows, scale = int(10 ** rng.uniform(1.5, 4)), 10 ** rng.uniform(-3, 5)
        x = np.column_stack([np.ones(rows), rng.normal(50, 1, rows)])
        data = {"X": x, "y": scale * (x @ [1, 2] + rng.normal(size=rows))}
        tree = ss.sample("normal_regression", data, seed=seed, chains=2, iter_sampling=300).to_arviz(False)
        rounded = np.vectorize(lambda value: float(f"{value:.6g}"))
        posterior = {name: rounded(tree.posterior[name]) for name in ("beta", "sigma")}
        for stats in ({"sample_stats": {"lp": rounded(tree.sample_stats["lp"])}}, {}):
            fit = ss.adjust(
                arviz_base.from_dict({"posterior": posterior, **stats}), "normal_regression", data
            )
            np.testing.assert_allclose(fit.stan_variable("sigma", False), posterior["sigma"].ravel())


@pytest.fixture(scope="module")
def sampled():
    rng = np.random.default_rng(0)
    counts = {"X": np.ones((200, 1)), "y": rng.poisson(3, 200)}
    return counts, ss.sample("poisson_regression", counts, chains=2, iter_sampling=600, seed=1)


@pytest.mark.parametrize("kept", [{"draw": slice(100, None)}, {"chain": [1]}])
def test_draws_may_be_dropped_from_the_posterior_alone(sampled, kept):
    counts, fit = sampled
    tree = fit.to_arviz(adjusted=False)
    whole = ss.adjust(tree.isel(kept), "poisson_regression", counts)
    tree["posterior"] = tree.posterior.to_dataset().isel(kept)
    alone = ss.adjust(tree, "poisson_regression", counts)
    np.testing.assert_array_equal(alone.draws.points, whole.draws.points)
    assert alone.record.notes == whole.record.notes


def test_a_tree_that_is_cut_wrongly_or_a_result_is_refused(sampled):
    counts, fit = sampled
    tree, uneven = fit.to_arviz(adjusted=False), fit.to_arviz(adjusted=False).copy()
    uneven["sample_stats"] = tree.sample_stats.to_dataset().isel(draw=slice(100, None))
    for given, message in [
        (fit, r"SandwichFit.*to_arviz\(adjusted=False\)"),
        (tree.posterior, "whole tree"),
        (tree.isel(draw=slice(0)), "0 draws"),
        (uneven, "same chains and draws"),
    ]:
        with pytest.raises(DrawsError, match=message):
            ss.adjust(given, "poisson_regression", counts)
