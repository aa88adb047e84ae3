"""The options that several commands share. Each has the name of the Python argument that it sets."""

from collections.abc import Callable
from typing import Any

import click

from sandwich_stan.cli.paths import REPORT_FILE, RESULT_FILE, OutputFile
from sandwich_stan.cli.stan_csv import spare_samplers_files

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _converted(convert: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A callback that gives None for an option that was not used, so that Python's default applies."""
    return lambda context, parameter, value: None if value in (None, ()) else convert(value)


def number_or_text(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _names(texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _one_or_several(values: tuple[str, ...]) -> str | list[str]:
    return values[0] if len(values) == 1 else list(values)


def _likelihood(texts: tuple[str, ...]) -> str | list[int]:
    parts = _names(texts)
    if all(part.isdecimal() for part in parts):
        return [int(part) for part in parts]
    if len(parts) > 1:
        raise click.BadParameter(
            f"{','.join(texts)!r} is neither one variable's name nor line numbers, as in 12,14."
        )
    return parts[0]


# The program, its data and their units: all that `explain` needs.
model = _together(
    click.argument("program"),
    click.argument("data"),
    click.option(
        "--likelihood",
        multiple=True,
        metavar="NAME|LINES",
        callback=_converted(_likelihood),
        help="What counts as likelihood: a pointwise variable, or line numbers such as 12,14.",
    ),
    click.option(
        "--include-paths",
        multiple=True,
        metavar="FOLDER",
        callback=_converted(list),
        help="A folder to search for #include files. Repeat it for more.",
    ),
    click.option(
        "--user-header", metavar="FILE", help="C++ for functions that the program leaves undefined."
    ),
    click.option(
        "--cluster",
        multiple=True,
        metavar="KEY",
        callback=_converted(_one_or_several),
        help="The key in DATA of labels of independent groups. Repeat it for multiway clustering.",
    ),
    click.option(
        "--lags", metavar="N|auto", callback=_converted(number_or_text), help="Newey-West lag count."
    ),
    click.option("--time", metavar="KEY", help="Each row's period, for --lags."),
    click.option("--weights", metavar="KEY", help="Survey weights."),
    click.option("--strata", metavar="KEY", help="Survey strata."),
    click.option(
        "--frequency",
        metavar="KEY|false",
        callback=_converted(lambda text: False if text.lower() == "false" else text),
        help="How many independent rows each row stands for; false if multipliers weight single rows.",
    ),
)

fitting = _together(
    model,
    click.option("--seed", type=int, help="The same seed gives the same result."),
    click.option(
        "--correction",
        type=click.Choice(["auto", "none", "units", "leverage", "jackknife"]),
        help="The small-sample correction; none is the textbook recipe.  [default: auto]",
    ),
    click.option(
        "--root",
        type=click.Choice(["principal", "symmetric"]),
        help="The transform's matrix root.  [default: principal]",
    ),
    click.option("--show-progress/--no-show-progress", default=None, help="[default: only for long work]"),
)

inits = click.option(
    "--inits", metavar="FILE|RADIUS", callback=_converted(number_or_text), help="Initial values."
)

sampler = _together(
    click.option("--chains", type=int, help="[default: 4]"),
    click.option("--parallel-chains", type=int, help="[default: as many as there are cores]"),
    click.option("--threads-per-chain", type=int, help="For reduce_sum and map_rect."),
    click.option("--iter-warmup", type=int, help="Warmup iterations a chain."),
    click.option("--iter-sampling", type=int, help="Draws a chain.  [default: 1000]"),
    click.option("--thin", type=int, help="Keep one draw in this many."),
    inits,
    click.option("--metric", metavar="diag_e|dense_e|unit_e", help="NUTS's metric."),
    click.option("--step-size", type=float, help="The initial step size."),
    click.option("--adapt-delta", type=float, help="The acceptance rate that warmup aims at."),
    click.option("--max-treedepth", type=int, help="The deepest tree that NUTS may build."),
    click.option("--timeout", type=float, help="Seconds after which a chain is stopped."),
    click.option("--output-dir", metavar="FOLDER", help="Keep CmdStan's own, unadjusted files here."),
)

table_format = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv", "json"]),
    default="text",
    show_default=True,
    help="The table's form. Only text is rounded.",
)

table = _together(
    table_format,
    click.option(
        "--prob",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="The intervals' level.  [default: 0.95]",
    ),
    click.option(
        "--var-names",
        multiple=True,
        metavar="NAMES",
        callback=_converted(_names),
        help="The variables to list, such as beta,sigma.  [default: the parameters]",
    ),
)

stan_csv = click.option(
    "--stan-csv",
    type=OutputFile(),
    callback=_converted(spare_samplers_files),
    help="Write the draws as Stan CSV: a.csv gives a_1.csv, a_2.csv, ...",
)

files = _together(
    click.option("--save", "-o", type=RESULT_FILE, help="Save the result, for summary, compare and report."),
    click.option(
        "--row-variables/--no-row-variables",
        default=True,
        help="Save what has a value for every row, which is nearly all of the file's size.  [default: yes]",
    ),
    click.option(
        "--checks/--no-checks",
        default=True,
        help="Save the checks that compare and report need, which take most of the time.  [default: yes]",
    ),
    click.option(
        "--refits", type=click.IntRange(0), help="The most refits for the saved checks, where PSIS fails."
    ),
    click.option("--report", type=REPORT_FILE, help="Write an HTML report."),
    stan_csv,
)
