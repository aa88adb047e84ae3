"""`--stan-csv`: a result's draws as Stan CSV files, one a chain."""

import contextlib
import glob
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sandwich_stan.cli.messages import say

if TYPE_CHECKING:
    from sandwich_stan.results.draws import DrawsResult


def spare_samplers_files(path: Path) -> Path:
    """Draws written as Stan CSV may replace earlier ones of ours, but never what a sampler wrote."""
    from sandwich_stan.engine.stan_csv import ADJUSTED_MARK, read_header

    for existing in path.parent.glob(f"{glob.escape(_stem(path))}_[0-9]*.csv"):
        if existing.is_file():
            with existing.open(errors="replace") as file:
                if ADJUSTED_MARK not in read_header(file)[0]:
                    raise click.BadParameter(f"That could replace {existing}. Choose another name.")
    return path


def write_draws(result: "DrawsResult", path: Path, var_names: list[str] | None) -> None:
    """Outputs with a value for every row are most of a file's size, so they come only by name."""
    from sandwich_stan.engine.draws import Draws, write_csv
    from sandwich_stan.reporting.files import replacing

    record, variables = result.record, result.record.variables
    named = variables.select(var_names)
    left_out = [name for name in record.row_variables() if name not in named]
    declared = (*variables.parameters, *variables.transformed, *variables.generated)
    # A loaded result lacks a program's own log_lik, however small it is.
    small = [
        name for name in declared if name not in left_out and result.evaluator.offers(result.draws, name)
    ]
    wanted = {*variables.parameters, *small, *named}
    values = result.variables(result.draws, [name for name in declared if name in wanted])
    draws = Draws(values, result.sample_stats, record.seed)
    numbered = (path.with_name(f"{_stem(path)}_{k}.csv") for k in itertools.count(1))
    targets = list(itertools.islice(numbered, result.draws.shape[0]))
    with contextlib.ExitStack() as stack:  # no file takes its place until every one is written
        for chain, target in enumerate(targets):
            write_csv(draws, chain, stack.enter_context(replacing(target)), Path(record.program).stem)
    say(f"Wrote {', '.join(map(str, targets))}")
    # An earlier run's further chains would be read as part of this one.
    for earlier in itertools.takewhile(Path.is_file, numbered):
        earlier.unlink()
        say(f"Removed {earlier}, a chain of the draws that these replace.")
    if left_out:
        say(f"Left out {', '.join(left_out)}, with a value for every row. --var-names adds them.")


def _stem(path: Path) -> str:
    return path.name.removesuffix(".csv")
