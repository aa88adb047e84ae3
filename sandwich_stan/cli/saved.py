"""The commands that read saved results. They need no CmdStan."""

import warnings
from pathlib import Path
from typing import Any

import click

import sandwich_stan as ss
from sandwich_stan.cli import options
from sandwich_stan.cli.messages import say, warn
from sandwich_stan.cli.output import Output
from sandwich_stan.cli.paths import REPORT_FILE


@click.command()
@click.argument("result")
@options.table
@options.stan_csv
def summary(result: str, **given: Any) -> None:
    """Print a saved result's intervals."""
    Output(**given).deliver(ss.load(result))


@click.command()
@click.argument("result")
@click.argument("html", required=False, type=REPORT_FILE)
def report(result: str, html: Path | None) -> None:
    """Write a saved result's HTML report.

    Without HTML, the report of fit.nc goes to fit.html.
    """
    loaded = ss.load(result)
    target = html or REPORT_FILE(Path(result).with_suffix(".html"))
    say(f"Wrote {loaded.report(target)}")


@click.command()
@click.argument("results", nargs=-1, required=True)
@options.table_format
def compare(results: tuple[str, ...], form: str) -> None:
    """Rank saved results by how well they predict new units.

    Each of RESULTS is a file, which is named after its stem, or NAME=FILE.
    """
    from sandwich_stan.reporting.tables import format_table

    paths = dict(map(_named, results))
    if len(paths) < len(results):
        raise click.UsageError("Two results have the same name. Tell them apart as NAME=FILE.")
    with warnings.catch_warnings(action="ignore", category=ss.SandwichWarning):  # the table has them all
        table = ss.compare({name: ss.load(path) for name, path in paths.items()})
    for name, doubts in table["warnings"].items():
        if doubts:
            warn(f"{name}: {doubts}")
    click.echo(format_table(table.drop(columns="warnings") if form == "text" else table, form), nl=False)


def _named(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    return (name, path) if name and path and not Path(text).exists() else (Path(text).stem, text)


COMMANDS = [summary, compare, report]
