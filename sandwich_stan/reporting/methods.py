"""Methods paragraphs, to paste into a paper."""

from collections.abc import Mapping

import pandas as pd

from sandwich_stan.reporting.verdicts import calibrated_ratios, factor_range

# By the correction, or by the route where that is not the regular one.
_CORRECTIONS = {
    "auto": "We corrected the scores for each unit's leverage, kept the prior's share of the curvature, "
    "and gave the draws t tails to allow for the number of units.",
    "multilevel": "We adjusted the global parameters, taking each group's score from the draws by Fisher's "
    "identity, and gave the draws t tails to allow for the number of groups.",
    "kink": "The likelihood is not smooth, so we took its curvature from the draws.",
    "none": "We applied no small-sample correction.",
    "units": "We multiplied the score variance by G / (G - 1), for G independent units.",
    "leverage": "We corrected the scores for each unit's leverage, with power 1/2.",
    "jackknife": "We corrected the scores for each unit's leverage, with power 1, "
    "which approximates the jackknife.",
}


def sandwich_methods(
    assumed: Mapping[str, str],
    versions: Mapping[str, str],
    shape: tuple[int, int],
    table: pd.DataFrame,
    route: str,
) -> str:
    ratios = calibrated_ratios(table)
    sentences = [
        f"We sampled the posterior with Stan ({_chains(shape)}).",
        "So that the intervals hold their level even if the model is misspecified, we applied the open-faced "
        "sandwich adjustment to the draws on the unconstrained scale.",
        _assumed(assumed),
        _CORRECTIONS[assumed["Correction"] if route == "regular" else route],
        "We report equal-tailed 95% intervals of the adjusted draws.",
        f"They were {factor_range(ratios)} times as wide as the posterior's." if len(ratios) else "",
        "Those of the parameters marked as model-based were not calibrated."
        if "model_based" in table
        else "",
        _software(versions),
    ]
    return " ".join(filter(None, sentences))


def tempering_methods(assumed: Mapping[str, str], versions: Mapping[str, str], shape: tuple[int, int]) -> str:
    return (
        f"We sampled a tempered posterior with Stan ({_chains(shape)}), raising the likelihood, but not the "
        f"prior, to the power {assumed['Learning rate']}. {_assumed(assumed)} "
        f"We report equal-tailed 95% intervals. {_software(versions)}"
    )


def bootstrap_methods(assumed: Mapping[str, str], versions: Mapping[str, str]) -> str:
    return (
        "We used the weighted likelihood bootstrap, maximising the likelihood again under random weights for "
        f"the independent units (refits: {assumed['Refits']}). {_assumed(assumed)} "
        f"We report 95% percentile intervals of the refits that converged. {_software(versions)}"
    )


def _chains(shape: tuple[int, int]) -> str:
    return f"{shape[0]} chain{'s' if shape[0] > 1 else ''} of {shape[1]:,} draws after warmup"


def _assumed(assumed: Mapping[str, str]) -> str:
    return (
        f"The target of inference is {assumed['Target']}. As the unit of analysis we used {assumed['Unit']}"
    )


def _software(versions: Mapping[str, str]) -> str:
    named = [f"{name} {versions[name]}" for name in ("sandwich-stan", "CmdStan") if name in versions]
    return f"We used {' and '.join(named)}." if named else ""
