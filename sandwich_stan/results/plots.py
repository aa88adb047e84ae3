"""The plots. Each takes a result and returns a Matplotlib figure, to show, change or save."""

from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from sandwich_stan.errors import OptionError
from sandwich_stan.reporting import check_plots, draw_plots
from sandwich_stan.reporting.labels import element_labels, variable_of
from sandwich_stan.results.base import DEFAULT_PROB, Result, VarNames, tail_probabilities
from sandwich_stan.results.coverage import METHODS, CoverageStudy
from sandwich_stan.results.diagnosis import Diagnosis
from sandwich_stan.results.draws import DrawsResult, PosteriorResult
from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.results.predictions import PredictiveCheck

# Without `var_names`, this many parameters are drawn: those that the adjustment changed most.
DEFAULT_INTERVALS, DEFAULT_PAIRED = 80, 4
MOST_INTERVALS, MOST_PAIRED = 400, 10

Labels = Mapping[str, str] | None


def plot_intervals(
    result: Result, var_names: VarNames = None, prob: float = DEFAULT_PROB, labels: Labels = None
) -> Figure:
    """Ordinary against adjusted intervals, each parameter on its own scale.

    `var_names` takes variables, or elements such as "beta[2]". `labels` maps elements to names to show.
    A tempered or bootstrap result is drawn beside the sandwich's normal interval.
    """
    _expect("plot_intervals", result, Result, "the result of sample, adjust, optimize, temper or bootstrap")
    table = _chosen(result, var_names, prob, DEFAULT_INTERVALS, MOST_INTERVALS)
    stars = table.get("model_based", pd.Series(False, table.index))
    names = [f"{(labels or {}).get(label, label)}{' *' if stars[label] else ''}" for label in table.index]
    notes = ["* Model-based: not calibrated."] if stars.any() else []
    variables = result.record.variables
    if var_names is None and len(table) < (count := sum(map(variables.size, variables.parameters))):
        notes.append(f"Showing {len(table)} of {count:,} parameters.")
    return draw_plots.intervals_figure(_intervals(result, table, prob), names, prob, notes)


def plot_pair(
    result: DrawsResult, var_names: VarNames = None, prob: float = DEFAULT_PROB, labels: Labels = None
) -> Figure:
    """Both clouds of draws for each pair of parameters, with normal ellipses that hold `prob`."""
    _expect("plot_pair", result, DrawsResult, "the result of sample, adjust, temper or bootstrap")
    table = _chosen(result, var_names, prob, DEFAULT_PAIRED, MOST_PAIRED)
    varying = list(table.index[table["upper"] > table["lower"]])
    if len(varying) < 2:
        raise OptionError(f"plot_pair needs two parameters that vary, but has {varying}. Use plot_intervals.")
    names = [(labels or {}).get(label, label) for label in varying]
    return draw_plots.pair_figure(_draws(result, varying), names, prob)


def plot_spectrum(result: SandwichFit | Diagnosis) -> Figure:
    """The eigenvalues of I^-1 J, which are all 1 for a right model."""
    diagnosis = _diagnosis("plot_spectrum", result)
    return check_plots.spectrum_figure(diagnosis.eigenvalues, diagnosis.made_of(0), diagnosis.made_of(-1))


def plot_influence(result: SandwichFit | Diagnosis, top: int = 15) -> Figure:
    """The `top` units that supply most of J, and how evenly all the units share it."""
    if not isinstance(top, Integral) or not 1 <= top <= MOST_INTERVALS:
        raise OptionError(f"top is {top!r}. Give a whole number of units from 1 to {MOST_INTERVALS}.")
    return check_plots.influence_figure(_diagnosis("plot_influence", result).influence, top)


def plot_predictions(result: PosteriorResult | PredictiveCheck) -> Figure:
    """Replicated data against the data, with out-of-sample PIT values and interval coverage."""
    check = result.check_predictions() if isinstance(result, PosteriorResult) else result
    _expect("plot_predictions", check, PredictiveCheck, "a fit, or the result of its check_predictions()")
    return check_plots.predictions_figure(
        check.observed, check.replicates, check.pit, check.coverage, discrete=check.discrete
    )


def plot_comparison(comparison: pd.DataFrame) -> Figure:
    """Each model's out-of-sample log score, less the best model's."""
    if not isinstance(comparison, pd.DataFrame) or not {"elpd_diff", "dse"} <= set(comparison):
        raise OptionError(
            f"plot_comparison was given a {type(comparison).__name__}. Give ss.compare's table."
        )
    return check_plots.comparison_figure(comparison.sort_values("elpd_diff", ascending=False, kind="stable"))


def plot_coverage(study: CoverageStudy, var_names: VarNames = None) -> Figure:
    """How often each kind of interval held the pseudo-true parameter."""
    _expect("plot_coverage", study, CoverageStudy, "the result of ss.coverage")
    labels = list(
        _rows(study.truth, study.truth.index if var_names is None else var_names, MOST_INTERVALS).index
    )
    table = study.summary()
    columns = {method: table.xs(method, level="method").loc[labels] for method in METHODS}
    methods = {
        name: (rows["coverage"].to_numpy(), rows["coverage_se"].to_numpy()) for name, rows in columns.items()
    }
    return check_plots.coverage_figure(labels, methods, study.prob)


def _intervals(result: Result, table: pd.DataFrame, prob: float) -> dict[str, pd.DataFrame]:
    """What to hold the result's intervals against, and then those intervals, by legend."""
    own = table.rename(columns={"mle": "mean"})[["mean", "lower", "upper"]]

    def normal(sd: pd.Series) -> pd.DataFrame:
        half = ndtri(tail_probabilities(prob)[1]) * sd
        return own.assign(lower=own["mean"] - half, upper=own["mean"] + half)

    if isinstance(result, SandwichFit):
        mean = _draws(result, list(table.index))["ordinary"].mean(axis=0)
        ordinary = own.assign(mean=mean, lower=table["lower_posterior"], upper=table["upper_posterior"])
        return {"ordinary": ordinary, "adjusted": own}
    if isinstance(result, DrawsResult):
        sandwich = table["sd_sandwich" if "sd_sandwich" in table else "se_sandwich"]
        return {**({"sandwich": normal(sandwich)} if sandwich.notna().any() else {}), result.draws.kind: own}
    return {"ordinary": normal(table["se_model"]), "sandwich": own}


def _expect(function: str, given: object, kind: type, wanted: str) -> None:
    if not isinstance(given, kind):
        raise OptionError(f"{function} was given a {type(given).__name__}. Give {wanted}.")


def _diagnosis(function: str, result: SandwichFit | Diagnosis) -> Diagnosis:
    diagnosis = result.diagnose() if isinstance(result, SandwichFit) else result
    _expect(function, diagnosis, Diagnosis, "the result of sample or adjust, or of its diagnose()")
    return diagnosis


def _chosen(result: Result, var_names: VarNames, prob: float, default: int, most: int) -> pd.DataFrame:
    """The summary's rows for these variables or elements."""
    if var_names is None:
        table = result.summary(prob)
        change = np.abs(np.log(table["ratio"].where(table["ratio"] > 0))).fillna(0)
        ranks = [-change, table.get("model_based", np.zeros(len(table))), ~(table["upper"] > table["lower"])]
        return table.iloc[np.sort(np.lexsort(ranks)[:default])]
    return _rows(result.summary(prob, list(map(variable_of, _listed(var_names)))), var_names, most)


def _listed(var_names: str | Iterable[str]) -> list[str]:
    return [var_names] if isinstance(var_names, str) else list(map(str, var_names))


def _rows(table: pd.DataFrame, var_names: str | Iterable[str], most: int) -> pd.DataFrame:
    labels: list[str] = []
    for name in _listed(var_names):
        found = [label for label in table.index if name.replace(" ", "") in (label, variable_of(label))]
        if not found:
            raise OptionError(
                f"There is no {name!r} to plot. Labels count from 1, as in {list(table.index[:2])}."
            )
        labels += found
    if len(labels) > most:
        raise OptionError(
            f"var_names selects {len(labels):,} values, but this plot can show {most}. "
            f"Name elements, as in var_names={labels[:2]}."
        )
    return table.loc[list(dict.fromkeys(labels))]


def _draws(result: DrawsResult, labels: list[str]) -> dict[str, np.ndarray]:
    """Each set of draws of these elements, as (draws, p), with the result's own last."""
    names = list(dict.fromkeys(map(variable_of, labels)))
    columns = pd.Index(element_labels(result.record.variables.shapes, names)).get_indexer(pd.Index(labels))
    return {
        draws.kind.replace("posterior", "ordinary"): np.concatenate(
            result.columns(draws, names)[..., columns]
        )
        for draws in reversed(result.draw_sets)
    }
