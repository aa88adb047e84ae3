import dataclasses

import arviz_plots
import arviz_stats
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import sandwich_stan as ss
from sandwich_stan.errors import OptionError
from sandwich_stan.results import lazy


class Counting:
    """An evaluator that notes what it is asked to compute."""

    def __init__(self, evaluator):
        self.evaluator, self.calls = evaluator, []

    def offers(self, draws, name):
        return True

    def values(self, draws, names, blocks):
        self.calls.append((list(names), len(blocks)))
        return self.evaluator.values(draws, names, blocks)


def test_adjusted_tree_has_nothing_for_loo(fit, data):
    tree = fit.to_arviz()
    assert set(tree.children) == {"posterior", "posterior_predictive", "observed_data"}
    assert set(tree.posterior.data_vars) == {"B", "sigma", "mu", "variance", "draw__", "below", "noise"}
    np.testing.assert_array_equal(tree.observed_data["y"], data["y"])
    for name in ("y_rep", "y"):
        replicates = tree.posterior_predictive[name]
        assert replicates.dims == ("chain", "draw", *tree.observed_data["y"].dims)
        np.testing.assert_array_equal(np.concatenate(replicates.values), fit.stan_variable("y_rep"))
    assert tree.attrs["method"] == tree.posterior.attrs["method"] == "open-faced sandwich"
    assert tree.attrs["seed"] == 4 and tree.attrs["correction"] == "auto" and "clinic" in tree.attrs["unit"]


def test_only_the_plain_posterior_has_a_log_likelihood(fit, data, tempered, bootstrapped):
    tree = fit.to_arviz(adjusted=False)
    expected = stats.norm.logpdf(data["y"], tree.posterior["mu"], tree.posterior["sigma"].values[..., None])
    np.testing.assert_allclose(tree.log_likelihood["y"], expected, rtol=1e-10)
    assert tree.sample_stats["diverging"].dtype == bool and "lp" in tree.sample_stats
    assert set(tempered.to_arviz().children) == {*fit.to_arviz().children, "sample_stats"}
    assert set(bootstrapped.to_arviz().children) == set(fit.to_arviz().children)


@pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")
def test_a_loss_is_not_offered_as_a_log_likelihood(data):
    options = {"likelihood": "loss", "chains": 1, "iter_sampling": 100, "seed": 1, "show_progress": False}
    tree = ss.sample("huber_regression", {"X": data["X"], "y": data["y"]}, **options).to_arviz(adjusted=False)
    assert "log_likelihood" not in tree.children and "loss" not in tree.posterior


def test_nothing_is_computed_until_it_is_read_and_nothing_twice(fit):
    counting = Counting(fit.evaluator)
    tree = dataclasses.replace(fit, evaluator=counting).to_arviz(adjusted=False)
    repr(tree)
    arviz_stats.summary(tree, var_names=["B", "sigma"])
    assert counting.calls == []

    tree.posterior["mu"].isel(chain=1, draw=-1).load()
    assert counting.calls == [(["mu"], 1)]
    tree.posterior.to_dataset().compute()
    tree.posterior["mu"].isel(mu_dim_0=3).load()
    assert counting.calls[1:] == [(["mu"], 5), (["variance", "draw", "below", "noise"], 6)]


@pytest.mark.parametrize("most_kept", [0, 10**9])
def test_any_part_of_a_lazy_variable_is_that_part_of_the_whole(fit, monkeypatch, most_kept):
    monkeypatch.setattr(lazy, "_MOST_KEPT", most_kept)
    variable = fit.to_arviz().posterior_predictive["y_rep"]
    whole = xr.DataArray(fit.stan_variable("y_rep").reshape(2, 130, 300), coords=variable.coords)
    rng = np.random.default_rng(0)

    def indexer(size):
        scattered = rng.integers(size, size=3)
        kinds = [int(scattered[0]), -1, slice(None, None, -7), slice(1, 1), slice(None), scattered]
        return kinds[rng.integers(len(kinds))]

    pointwise = {
        dim: xr.DataArray(rng.integers(size, size=4), dims="point") for dim, size in whole.sizes.items()
    }
    for key in [pointwise, *({dim: indexer(size) for dim, size in whole.sizes.items()} for _ in range(12))]:
        xr.testing.assert_equal(variable.isel(key), whole.isel(key))


def test_coords_and_dims_label_every_group(fit):
    people = [f"<script>{k}" for k in range(300)]
    tree = fit.to_arviz(
        adjusted=False,
        coords={"side": ["=1+1", "b"], "person": people},
        dims={"B": ["side", "k"], "y": ["person"]},
    )
    assert float(tree.posterior["B"].sel(side="b", k=3).mean()) == pytest.approx(60, abs=1)
    for group in ("posterior_predictive", "log_likelihood", "observed_data"):
        assert list(tree[group]["y"]["person"].values) == people


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"beta": ["k"]}}, "dims names 'beta'"),
        ({"dims": {"B": ["k"]}}, r"its shape is \(2, 3\)"),
        ({"dims": {"mu": ["sigma"]}}, "a name in use"),
        ({"dims": {"mu": ["k"]}, "coords": {"k": [1, 2]}}, "2 labels, but in mu its length is 300"),
        ({"dims": {"mu": ["k"]}, "coords": {"k": "abc"}}, "Give a list"),
        ({"coords": {"k": [1, 2]}}, "no variable has that dimension"),
    ],
)
def test_labels_that_do_not_fit_are_refused(fit, options, message):
    with pytest.raises(OptionError, match=message):
        fit.to_arviz(**options)


def test_model_based_variables_say_so(multilevel):
    posterior = multilevel.to_arviz().posterior
    marked = {name for name, variable in posterior.data_vars.items() if "model_based" in variable.attrs}
    assert marked == {"a", "effect"}


def test_stock_arviz_agrees_with_the_summary_and_draws_its_plots(fit):
    options = {"var_names": ["B"], "ci_prob": 0.95, "ci_kind": "eti", "round_to": "none"}
    row = arviz_stats.summary(fit.to_arviz(), **options).loc["B[2, 1]"]
    expected = fit.summary().loc["B[2,1]", ["mean", "lower", "upper"]]
    np.testing.assert_allclose(row[["mean", "eti95_lb", "eti95_ub"]], expected, rtol=1e-4)

    ordinary = fit.to_arviz(adjusted=False)
    assert arviz_stats.loo(ordinary).p == pytest.approx(7, abs=2)
    arviz_plots.plot_forest({"ordinary": ordinary, "adjusted": fit.to_arviz()}, var_names=["B", "variance"])
    drawn = arviz_plots.plot_ppc_dist(fit.to_arviz(), var_names="y", num_samples=3, backend="matplotlib")
    assert len(drawn.viz["figure"].item().axes[0].lines) == 4
