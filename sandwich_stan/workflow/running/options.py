"""The options that every call shares."""

import secrets
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.calibration import check_options
from sandwich_stan.stats.design import MOST_CLUSTERINGS, Design, build_design

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

_SEEDS = 2**32


@dataclass(frozen=True, eq=False)
class Options:
    """The user's choices as given. A label or weight option is a key of the data or one value a row."""

    cluster: Any = None
    lags: int | str | None = None
    time: Any = None
    weights: Any = None
    strata: Any = None
    frequency: Any = None
    correction: str = "auto"
    root: str = "principal"

    def __post_init__(self) -> None:
        check_options(self.correction, self.root)


def resolve(options: Options, model: "Model") -> Design:
    """Line the options up with the likelihood's rows."""
    _check_order(options, model)
    return build_design(
        model.rows,
        model.job.data,
        cluster=options.cluster,
        lags=options.lags,
        time=options.time,
        weights=options.weights,
        strata=options.strata,
        frequency=options.frequency,
    )


def _check_order(options: Options, model: "Model") -> None:
    """Rows match by position, so refuse a Series whose index has the outcome's rows in another order."""
    data = model.job.data
    outcomes = {
        name: data[name].index
        for name in model.outcomes()
        if isinstance(data.get(name), pd.Series | pd.DataFrame)
    }
    for option in ("cluster", "time", "weights", "strata", "frequency") if outcomes else ():
        given = getattr(options, option)
        for item in given[:MOST_CLUSTERINGS] if isinstance(given, list | tuple) else [given]:
            column = data.get(item) if isinstance(item, str) else item
            for name, index in outcomes.items():
                if isinstance(column, pd.Series) and _is_reordered(column.index, index):
                    raise OptionError(
                        f"The pandas index of {option} has the rows of {name} in another order, so they may "
                        f"not line up. Add .loc[{name}.index] to match them by label, or .to_numpy() to "
                        "match them by position."
                    )


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return len(index) == len(other) and not index.equals(other) and set(index) == set(other)


def choose_seed(seed: Any) -> int:
    """The user's seed, checked, or a fresh one."""
    if seed is None:
        return secrets.randbelow(2**31)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < _SEEDS:
        raise OptionError(
            f"seed is {seed!r}. Give one whole number from 0 to {_SEEDS - 1:,}: "
            "each chain gets its own random numbers from it."
        )
    return int(seed)


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers for one step, which do not depend on how many the other steps used."""
    return np.random.default_rng([seed, *purpose.encode()])
