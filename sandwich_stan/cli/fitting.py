"""The commands that take a program and its data."""

from typing import Any

import click

import sandwich_stan as ss
from sandwich_stan.cli import options
from sandwich_stan.cli.output import Output, given_only

_INPUTS = "PROGRAM is a .stan file or a bundled program's name. DATA is a Stan JSON or R dump file."


@click.command(epilog=_INPUTS)
@options.fitting
@options.sampler
@options.table
@options.files
def sample(program: str, data: str, **given: Any) -> None:
    """Sample the posterior, and adjust the draws."""
    output, arguments = Output.split(given)
    output.deliver(ss.sample(program, data, **arguments))


@click.command(epilog=_INPUTS)
@options.fitting
@click.argument("csv_files", nargs=-1, required=True)
@options.table
@options.files
def adjust(program: str, data: str, csv_files: tuple[str, ...], **given: Any) -> None:
    """Adjust draws that exist.

    CSV_FILES are the Stan CSV files of one fit, from CmdStan, CmdStanPy, CmdStanR or RStan, or their folder.
    """
    output, arguments = Output.split(given)
    output.deliver(ss.adjust(csv_files, program, data, **arguments))


@click.command(epilog=_INPUTS)
@options.fitting
@options.inits
@options.table
def optimize(program: str, data: str, **given: Any) -> None:
    """Find the MLE and its sandwich standard errors, without sampling."""
    output, arguments = Output.split(given)
    output.show(ss.optimize(program, data, **arguments))


@click.command(epilog=_INPUTS)
@options.fitting
@click.option(
    "--eta",
    default="trace",
    show_default=True,
    help="A positive number, or a rule: trace, direction or predictive.",
)
@click.option(
    "--target",
    multiple=True,
    metavar="LABEL[=WEIGHT]",
    help="For --eta direction: a parameter, such as beta[2]. Repeat it with weights for a contrast.",
)
@options.sampler
@options.table
@options.files
def temper(program: str, data: str, eta: str, target: tuple[str, ...], **given: Any) -> None:
    """Sample with the likelihood raised to a power."""
    output, arguments = Output.split(given | {"target": _target(target)})
    output.deliver(ss.temper(program, data, eta=options.number_or_text(eta), **arguments))


def _target(texts: tuple[str, ...]) -> str | dict[str, float] | None:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    try:
        return {label: float(weight) for label, weight in (text.split("=") for text in texts)} or None
    except ValueError:
        raise click.UsageError("Write a contrast as --target 'beta[2]=1' --target 'beta[3]=-1'.") from None


@click.command(epilog=_INPUTS)
@options.model
@click.option("--derived", is_flag=True, help="Print the derived Stan program instead.")
def explain(program: str, data: str, derived: bool, **given: Any) -> None:
    """Show which lines are prior and which likelihood."""
    explanation = ss.explain(program, data, **given_only(given))
    click.echo(explanation.derived_program if derived else str(explanation))


COMMANDS = [sample, adjust, optimize, temper, explain]
