"""Multilevel programs on real Stan: their structure, their adjustment, and the refusals."""

import numpy as np
import pytest

import sandwich_stan as ss
from sandwich_stan.errors import DrawsError, EstimationError, OptionError, ProgramError
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.multilevel import adjustment
from sandwich_stan.stats.multilevel.scores import UnitScorer
from sandwich_stan.workflow.fitting.structure import find_structure
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.program.model import Model

CENTRED, NON_CENTRED, MULTIPLIER, FIXED_PRIOR, RANDOM_WALK, ONE_SUM, SUM_TO_ZERO = range(1, 8)
SHORT = {"chains": 2, "iter_warmup": 300, "iter_sampling": 1000, "seed": 1, "show_progress": False}

# Short chains on a funnel may diverge, and these tests are of other things.
pytestmark = pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")


def mixed(groups=30, size=8, form=NON_CENTRED, *, slopes=0.0, level=None, basis=0, seed=0, **overrides):
    """Data for mixed_effects.stan, in a random order. `level` maps groups and row numbers to a factor."""
    rng = np.random.default_rng(seed)
    rows = max(groups, 1) * size
    order = rng.permutation(rows)
    group, x = order // size, rng.normal(size=rows)
    y = 1 + x + rng.normal(size=rows)
    if groups:
        y += rng.normal(size=groups)[group] + slopes * rng.normal(size=groups)[group] * x
    second = np.zeros(rows, dtype=int) if level is None else level(group, order)
    if level is not None:
        y += rng.normal(size=second.max() + 1)[second]
    waves = np.cos(np.pi * np.outer(rng.random(rows), np.arange(1, basis + 1)))
    data = {"N": rows, "K": 2, "X": np.column_stack([np.ones(rows), x]), "fixed_scale": 1.0}
    data["form"] = form if groups else CENTRED
    data |= {"J": groups, "group": group + 1, "L": 0 if level is None else second.max() + 1}
    data |= {"level": second + 1, "S": basis, "B": waves, "y": y + waves @ rng.normal(size=basis)}
    return data | overrides


def counts(*, centred, overdispersed=0):
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(30), 8), rng.normal(size=240)
    effects = rng.multivariate_normal([1.5, 0.3], [[0.4, 0.1], [0.1, 0.15]], 30)[group]
    y = rng.poisson(np.exp(effects[:, 0] + effects[:, 1] * x))
    return {"N": 240, "J": 30, "group": group + 1, "x": x, "y": y} | {
        "centred": centred,
        "overdispersed": overdispersed,
    }


def structure_of(program, data, **options):
    with prepare(program, data, seed=1).open() as model:
        return find_structure(model, build_design(model.rows, data, **options))


def same_groups(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def widths(fit, names):
    table = fit.summary(var_names=names)
    return (table["upper"] - table["lower"]).to_numpy()


@pytest.fixture
def program(programs):
    return programs / "mixed_effects.stan"


@pytest.mark.parametrize("form", [CENTRED, NON_CENTRED, MULTIPLIER, FIXED_PRIOR])
def test_each_form_has_its_groups_as_units(program, form):
    data = mixed(form=form)
    structure = structure_of(program, data)
    assert structure.names("group-level") == ["a"]
    assert structure.names("global")[:2] == ["beta", "sigma"]
    assert (structure.design.unit_labels[structure.design.unit_of_row] == data["group"]).all()
    assert "30 groups of a" in structure.design.description


@pytest.mark.parametrize(
    "data",
    [
        mixed(0, 100),
        mixed(form=FIXED_PRIOR, fixed_scale=10.0),
        mixed(6, 20, FIXED_PRIOR),
    ],
    ids=["no groups", "fixed effects", "a factor's coefficients"],
)
def test_ordinary_coefficients_are_single_level(program, data):
    assert structure_of(program, data) is None


def test_the_outermost_of_nested_levels_is_the_unit(program):
    data = mixed(level=lambda group, row: group // 3)
    structure = structure_of(program, data)
    assert structure.names("group-level") == ["a", "c"]
    assert same_groups(structure.design.unit_of_row, data["level"])


def test_an_outer_level_with_too_few_groups_is_left_to_the_model_with_a_doubt(program):
    data = mixed(level=lambda group, row: group // 10)
    structure = structure_of(program, data)
    assert structure.names("spanning") == ["omega", "c"]
    assert same_groups(structure.design.unit_of_row, data["group"])
    assert "c has only 3 groups" in structure.doubts[0]


@pytest.mark.parametrize("form", [RANDOM_WALK, ONE_SUM, SUM_TO_ZERO])
def test_groups_that_the_prior_ties_together_are_still_the_units(program, form):
    data = mixed(40, 10, form, slopes=0.8)
    fit = ss.sample(program, data, **SHORT)
    assert same_groups(fit.design.unit_of_row, data["group"])
    assert "effect" in fit.model_based
    assert ("tau" in fit.model_based) == (form != ONE_SUM)  # A sum of squares is split by element.
    table = fit.summary()
    assert table.loc["beta[2]", "sd_adjusted"] == pytest.approx(0.86 / np.sqrt(40), rel=0.25)
    assert table.loc["beta[1]", "ratio"] < 1.25


def test_a_prior_that_no_term_shows_is_refused(program, monkeypatch):
    monkeypatch.setattr(Model, "group_terms", lambda self, points: np.zeros((len(points), 0)))
    with pytest.raises(ProgramError, match="prior of a cannot be split by group"):
        structure_of(program, mixed(form=CENTRED))


def test_a_spline_with_few_rows_stays_model_based_with_a_warning(program):
    with pytest.warns(ss.SandwichWarning, match="intervals of s, .* are not calibrated"):
        fit = ss.sample(program, mixed(0, 60, basis=6), **SHORT)
    assert set(fit.model_based) == {"smoothness", "s"}


def test_crossed_factors_both_supply_units(program):
    structure = structure_of(program, mixed(size=12, level=lambda group, row: row % 12))
    assert [(x.members, x.groups) for x in structure.groupings] == [(("c",), 12), (("a",), 30)]
    assert structure.design.degrees_of_freedom == 11


def test_a_level_without_rows_is_not_counted(program):
    assert structure_of(program, mixed(J=33)).design.degrees_of_freedom == 29


def test_a_coarser_cluster_is_honoured_and_a_finer_one_refused(program):
    data = mixed()
    coarse = [f"site {group % 10}" for group in data["group"]]
    structure = structure_of(program, data, cluster=coarse)
    assert same_groups(structure.groupings[0].partition.of_row, coarse)
    assert structure.names("group-level") == ["a"]
    with pytest.raises(OptionError, match="cluster splits the groups of a"):
        structure_of(program, data, cluster=np.arange(data["N"]) % 40)


@pytest.mark.parametrize(("centred", "values"), [(1, "b"), (0, "z")])
def test_correlated_slopes_and_a_value_a_row(programs, centred, values):
    data = counts(centred=centred, overdispersed=1)
    structure = structure_of(programs / "varying_slopes.stan", data)
    assert structure.names("group-level") == [values, "e"]
    assert structure.names("global") == ["beta", "tau", "L", "omega"]
    assert same_groups(structure.design.unit_of_row, data["group"])


def test_a_rasch_model_has_persons_as_units_and_items_as_global(programs):
    rng = np.random.default_rng(4)
    person, item = np.divmod(np.arange(60 * 20), 20)
    y = rng.logistic(size=len(item)) < rng.normal(size=60)[person] - rng.normal(size=20)[item]
    data = {"N": len(y), "P": 60, "I": 20, "person": person + 1, "item": item + 1, "y": y.astype(int)}
    structure = structure_of(programs / "rasch.stan", data)
    assert structure.roles == {"ability": "group-level", "difficulty": "global"}
    assert same_groups(structure.design.unit_of_row, person)


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        (mixed(4, 50), {}, EstimationError, "a has only 4 independent groups"),
        (mixed(), {"cluster": mixed()["group"] % 3}, EstimationError, "only 3 independent groups"),
        (mixed(80, 1, RANDOM_WALK), {}, EstimationError, "state-space"),
        (mixed(), {"lags": 2}, OptionError, "lags does not apply"),
        (mixed(), {"weights": np.linspace(1, 2, 240)}, OptionError, "weights and strata do not apply"),
        (mixed(), {"correction": "none"}, OptionError, "Leave both options"),
    ],
)
def test_refusals(program, data, options, kind, message):
    with pytest.raises(kind, match=message):
        ss.sample(program, data, **options, **SHORT)


def test_optimize_points_to_sample(program):
    with pytest.raises(ProgramError, match=r"joint mode is not.*ss\.sample"):
        ss.optimize(program, mixed())


def test_too_few_draws_are_refused(program):
    with pytest.raises(DrawsError, match="There are 40 draws"):
        ss.sample(program, mixed(), **SHORT | {"iter_sampling": 20})


def marginal_terms(data, points):
    """Each group's log-likelihood (k, J), its intercept integrated out, at (beta, log sigma, log tau)."""
    member = np.eye(data["J"])[data["group"] - 1]
    residuals = data["y"] - points[:, :2] @ data["X"].T
    within, size = np.exp(2 * points[:, 2:3]), member.sum(axis=0)
    total = within + size * np.exp(2 * points[:, 3:4])
    between = (residuals @ member) ** 2 / size
    squares = (residuals**2 @ member - between) / within + between / total
    return -((size - 1) * np.log(within) + np.log(total) + squares) / 2


@pytest.mark.parametrize(
    ("form", "size"), [(CENTRED, 8), (NON_CENTRED, 8), (MULTIPLIER, 8), (NON_CENTRED, 100)]
)
def test_scores_are_those_of_the_marginal_likelihood(program, form, size):
    data = mixed(20, size, form, slopes=0.5)
    fit = ss.sample(program, data, **SHORT)
    points = fit.ordinary.points.reshape(2000, -1)[:, :4]
    steps = 1e-5 * np.eye(4)
    exact = np.column_stack(
        [(marginal_terms(data, points + x) - marginal_terms(data, points - x)).mean(axis=0) for x in steps]
    )
    exact = exact[fit.design.unit_labels - 1] / 2e-5
    errors = np.linalg.norm(fit.information.scores - exact, axis=0) / np.linalg.norm(exact, axis=0)
    assert errors.max() < 0.15


def test_an_omitted_varying_slope_widens_the_slope_to_the_spread_between_groups(program):
    data = mixed(60, 20, slopes=0.8)
    fit = ss.sample(program, data, **SHORT)
    points = fit.ordinary.points.reshape(2000, -1)[:, :4]
    pulls = np.cov(points[:, 1], marginal_terms(data, points).T)[0, 1:]
    table = fit.summary()
    assert table.loc["beta[2]", "sd_adjusted"] == pytest.approx(np.linalg.norm(pulls), rel=0.1)
    assert table.loc["beta[2]", "ratio"] > 2.2
    assert table.loc["beta[1]", "ratio"] < 1.25
    assert fit.estimate is None

    assert {"a", "effect"} == set(fit.model_based)
    assert "60 groups of a" in str(fit)
    assert "model-based" in str(fit)
    effect = fit.stan_variable("tau") * fit.stan_variable("a")
    np.testing.assert_allclose(fit.stan_variable("effect"), effect)


def test_group_means_that_the_data_pin_down_stay_pinned(program):
    fit = ss.sample(program, mixed(20, 100), **SHORT)
    before, after = (
        fit.stan_variable("beta", adjusted=x)[:, :1] + fit.stan_variable("effect", adjusted=x)
        for x in (False, True)
    )
    assert np.median(after.std(axis=0) / before.std(axis=0)) == pytest.approx(1, abs=0.1)


def test_centred_and_non_centred_slopes_agree(programs):
    centred, non_centred = (
        ss.sample(programs / "varying_slopes.stan", counts(centred=x), **SHORT) for x in (1, 0)
    )
    np.testing.assert_allclose(
        widths(centred, ["beta", "tau"]), widths(non_centred, ["beta", "tau"]), rtol=0.2
    )
    assert "rho" not in centred.model_based


@pytest.mark.parametrize("varying", ["group", "level"])
def test_a_slope_that_varies_by_either_crossed_factor_is_noticed(program, varying):
    data = mixed(20, 20, level=lambda group, row: row % 20)
    data["y"] = data["y"] + np.random.default_rng(5).normal(size=21)[data[varying]] * data["X"][:, 1]
    assert ss.sample(program, data, **SHORT).summary().loc["beta[2]", "ratio"] > 2


def test_a_spline_with_many_rows_is_adjusted_but_its_scale_is_not(program):
    data = mixed(0, 800, basis=5)
    data["y"] = data["y"] + np.random.default_rng(6).normal(size=800) * 3 * data["X"][:, 1]
    fit = ss.sample(program, data, **SHORT)
    design = np.column_stack([data["X"], data["B"]])
    pulls = np.linalg.pinv(design) * (data["y"] - design @ np.linalg.lstsq(design, data["y"])[0])
    assert fit.summary().loc["beta[2]", "sd_adjusted"] == pytest.approx(np.linalg.norm(pulls[1]), rel=0.1)
    assert set(fit.model_based) == {"smoothness"}


@pytest.mark.parametrize(
    ("groups", "size", "outlier", "few"),
    [(80, 60, 0, True), (40, 2, 0, False), (12, 20, 0, False), (20, 20, 8, False)],
)
def test_few_draws_score_the_units_only_where_all_agree(program, groups, size, outlier, few, monkeypatch):
    data, scored, moments = mixed(groups, size, CENTRED, slopes=0.5), [], UnitScorer.moments
    data["y"] += outlier * (data["group"] == 1)

    def recording(self, draws, *rest):
        scored.append(len(draws))
        return moments(self, draws, *rest)

    monkeypatch.setattr(UnitScorer, "moments", recording)
    fit = ss.sample(program, data, **SHORT)
    assert (sum(scored) < 100) == few
    monkeypatch.setattr(adjustment, "_NEGLIGIBLE_NOISE", 0)
    np.testing.assert_allclose(
        fit.summary()["ratio"], ss.sample(program, data, **SHORT).summary()["ratio"], 0.01
    )
