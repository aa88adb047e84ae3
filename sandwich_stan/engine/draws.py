"""Posterior draws, in from any Stan interface and out as Stan CSV."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sandwich_stan.engine.columns import column_names
from sandwich_stan.engine.data import MOST_VALUES
from sandwich_stan.engine.stan_csv import ADJUSTED_MARK, read_chain
from sandwich_stan.errors import DrawsError

# The sampler's columns, in its own order, by their names in ArviZ.
SAMPLER_COLUMNS = {
    "lp": "lp__",
    "acceptance_rate": "accept_stat__",
    "step_size": "stepsize__",
    "tree_depth": "treedepth__",
    "n_steps": "n_leapfrog__",
    "diverging": "divergent__",
    "energy": "energy__",
}
_OTHER_FITS = {
    "CmdStanMLE": "the result of optimization",
    "CmdStanVB": "a variational approximation",
    "CmdStanPathfinder": "a variational approximation (Pathfinder)",
    "CmdStanLaplace": "a Laplace approximation",
    "CmdStanGQ": "standalone generated quantities",
}


@dataclass(frozen=True)
class Draws:
    """Variables of shape (chain, draw, *shape), and the sampler's columns (chain, draw) under Stan's names.

    A tuple's members are "t.1", "t.2"; a complex variable has a last axis of 2. `seed` is None unless one
    seed is known to reproduce every chain's transformed data.
    """

    variables: dict[str, np.ndarray]
    sample_stats: dict[str, np.ndarray]
    seed: int | None = None
    significant_figures: int | None = None


def read_draws(fit: Any, names: Collection[str] | Mapping[str, tuple[int, ...]] | None = None) -> Draws:
    """Read variables from a CmdStanMCMC, Stan CSV files or their folder, or a DataTree.

    Names that the draws lack are left out, since a variable of size zero has no columns. Map each name to
    its shape instead to have every one present, and of that shape.
    """
    if kind := _OTHER_FITS.get(type(fit).__name__):
        raise DrawsError(f"The fit is {kind}, not posterior draws. Give the result of CmdStanModel.sample.")
    if hasattr(fit, "children") or hasattr(fit, "posterior"):
        draws = _read_tree(fit, names)
    else:
        draws = read_files(_paths(getattr(fit, "csv_files", fit)), names, MOST_VALUES)
    if isinstance(names, Mapping):
        _check_shapes(draws, names)
    return draws


def _paths(fit: Any) -> list[Path]:
    if isinstance(fit, Iterator):  # such as Path.glob, whose order is arbitrary
        fit = sorted(fit, key=str)
    named = [fit] if isinstance(fit, (str, os.PathLike)) else fit
    if not (isinstance(named, Sequence) and all(isinstance(path, (str, os.PathLike)) for path in named)):
        raise DrawsError(
            f"The fit is a {type(fit).__name__}. Give a CmdStanMCMC, Stan CSV paths or a DataTree."
        )
    paths = []
    for path in (Path(name).expanduser() for name in named):
        paths += sorted(path.glob("*.csv")) if path.is_dir() else [path]
    if not paths:
        raise DrawsError(f"Found no Stan CSV files in {[*map(str, named)]}. Give one file a chain.")
    return paths


def read_files(paths: Sequence[Path], names: Collection[str] | None, most_values: float) -> Draws:
    chains = [read_chain(path, names, most_values / len(paths)) for path in paths]
    shapes = [{name: values.shape for name, values in chain.variables.items()} for chain in chains]
    for path, shape in zip(paths, shapes, strict=True):
        if shape["lp__"] != shapes[0]["lp__"]:
            raise DrawsError(
                f"{path} has {shape['lp__'][0]:,} draws, but {paths[0]} has {shapes[0]['lp__'][0]:,}. "
                "Give chains of one length."
            )
        if shape != shapes[0]:
            raise DrawsError(f"{path} and {paths[0]} hold different variables. Give the chains of one fit.")
    seen: dict[bytes, Path] = {}
    for path, chain in zip(paths, chains, strict=True):
        trace = chain.variables["lp__"]
        if trace.tobytes() in seen and np.ptp(trace) > 0:
            raise DrawsError(f"{seen[trace.tobytes()]} and {path} hold the same draws. Give each chain once.")
        seen[trace.tobytes()] = path
    stacked = {name: np.stack([chain.variables[name] for chain in chains]) for name in shapes[0]}
    seeds = {chain.seed for chain in chains}
    return Draws(
        variables={name: values for name, values in stacked.items() if not name.endswith("__")},
        sample_stats={name: values for name, values in stacked.items() if name.endswith("__")},
        seed=seeds.pop() if len(seeds) == 1 else None,
        significant_figures=min(chain.significant_figures for chain in chains),
    )


def _read_tree(tree: Any, names: Collection[str] | None) -> Draws:
    posterior: Any = getattr(tree, "posterior", None)
    if not {"chain", "draw"} <= set(getattr(posterior, "dims", ())):
        raise DrawsError(
            "The DataTree needs a group `posterior`, with the dimensions chain and draw. Give the whole tree."
        )

    def values(variable: Any) -> np.ndarray:
        array = variable.transpose("chain", "draw", ...).to_numpy()
        return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array.astype(float)

    def at_draws(stat: Any) -> Any:
        """Chains or draws may have been dropped from the posterior alone."""
        try:
            cut = [axis for axis in ("chain", "draw") if stat.sizes[axis] != posterior.sizes[axis]]
            return stat.sel({axis: posterior[axis].to_numpy() for axis in cut})
        except (KeyError, IndexError):
            raise DrawsError(
                f"The DataTree's sample_stats has no {stat.name} for some of the posterior's draws. Select "
                "the same chains and draws in both groups."
            ) from None

    stats = getattr(getattr(tree, "sample_stats", None), "data_vars", {})
    return Draws(
        variables={
            name: values(v) for name, v in posterior.data_vars.items() if names is None or name in names
        },
        sample_stats={
            column: values(at_draws(stats[name])) for name, column in SAMPLER_COLUMNS.items() if name in stats
        },
    )


def _check_shapes(draws: Draws, shapes: Mapping[str, tuple[int, ...]]) -> None:
    remedy = "Give the program and data that made these draws."
    for name, shape in shapes.items():
        if 0 in shape:
            continue
        if name not in draws.variables:
            raise DrawsError(f"The draws lack the program's parameter {name}. {remedy}")
        if (found := draws.variables[name].shape[2:]) != tuple(shape):
            raise DrawsError(
                f"{name} has shape {found} in the draws, but {tuple(shape)} in the program. {remedy}"
            )
    size = next((values.shape[:2] for values in draws.variables.values()), (0, 0))
    draws.variables.update({name: np.empty((*size, *shape)) for name, shape in shapes.items() if 0 in shape})


def write_csv(draws: Draws, chain: int, path: Path, model: str) -> None:
    """Write one chain, counted from 0, as CmdStan would.

    R's readers need the sampler's columns, so any that `draws` lacks are written as zeros.
    """
    size = next(iter(draws.variables.values())).shape[:2]
    stats = {name: draws.sample_stats.get(name, np.zeros(size)) for name in SAMPLER_COLUMNS.values()}
    variables = {name: values[chain] for name, values in (stats | draws.variables).items()}
    columns = [
        column for name, values in variables.items() for column in column_names(name, values.shape[1:])
    ]
    table = np.hstack([values.reshape(size[1], -1, order="F") for values in variables.values()])
    header = _HEADER.format(
        model="".join(letter if letter.isalnum() else "_" for letter in model),
        mark=ADJUSTED_MARK,
        count=size[1],
        id=chain + 1,
        seed=draws.seed or 0,
        columns=",".join(columns),
    )
    np.savetxt(path, table, "%.17g", ",", header=header, footer=_FOOTER, comments="", encoding="utf-8")


_HEADER = """\
# stan_version_major = 2
# stan_version_minor = 37
# stan_version_patch = 0
# model = {model}_model
# {mark} = 1
# method = sample
#   sample
#     num_samples = {count}
#     num_warmup = 0
#     save_warmup = 0
#     thin = 1
#     adapt
#       engaged = 0
#     algorithm = hmc
#       hmc
#         engine = nuts
#           nuts
#             max_depth = 10
#         metric = unit_e
#         stepsize = 1
# id = {id}
# random
#   seed = {seed}
# output
#   sig_figs = 17
{columns}"""
_FOOTER = """\
#
#  Elapsed Time: 0 seconds (Warm-up)
#                0 seconds (Sampling)
#                0 seconds (Total)
#"""
