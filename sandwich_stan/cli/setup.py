"""The commands for a first day: install, doctor and demo."""

from pathlib import Path
from typing import Any

import click

import sandwich_stan as ss
from sandwich_stan.cli import options
from sandwich_stan.cli.messages import say
from sandwich_stan.cli.output import Output
from sandwich_stan.cli.paths import DATA_FILE


@click.command()
def install() -> None:
    """Set up CmdStan now, and not at the first fit.

    It uses your own CmdStan, 2.37 or later. If there is none, it installs conda-forge's in a user folder.
    """
    from sandwich_stan.engine.build import prepare_toolchain
    from sandwich_stan.engine.toolchain import dotted, find_toolchain

    toolchain = find_toolchain()
    prepare_toolchain()
    click.echo(f"CmdStan {dotted(toolchain.version)} is ready in {toolchain.cmdstan}")


@click.command()
def doctor() -> None:
    """Say what is missing, and how to mend it. Installs nothing."""
    from sandwich_stan.engine.health import examine

    findings = list(examine())
    for finding in findings:
        click.echo(f"{finding.state:<8}{finding.subject}: {finding.text}")
    if any(finding.state == "PROBLEM" for finding in findings):
        raise click.exceptions.Exit(1)


@click.command()
@click.option("--write-data", type=DATA_FILE, help="Also write the data as Stan JSON, to try other commands.")
@options.files
def demo(write_data: Path | None, **given: Any) -> None:
    """Fit a Poisson regression to real, overdispersed counts."""
    from sandwich_stan.engine.data import stan_json
    from sandwich_stan.reporting.files import replacing
    from sandwich_stan.workflow.program import bundled

    output, data = Output(**given), bundled.doctor_visits()
    if write_data:
        with replacing(write_data) as partial:
            partial.write_bytes(stan_json(data))
        say(f"Wrote {write_data}")
    fit = ss.sample("poisson_regression", data, seed=1)
    legend = ", ".join(f"{k} {name}" for k, name in enumerate(data["X"], start=1))
    ratios = ss.optimize("poisson_regression", data, correction="none", seed=1).summary()["ratio"]
    click.echo(click.wrap_text(f"Counts of visits to a doctor: {bundled.DOCTOR_VISITS_CREDIT}", 100))
    click.echo(click.wrap_text(f"The elements of beta: {legend}.", 100) + "\n")
    output.deliver(fit)
    span = f"{ratios.min():.1f} to {ratios.max():.1f}"
    click.echo(f"\nAt the MLE, the textbook sandwich standard errors are {span} times the ordinary ones.")


COMMANDS = [install, doctor, demo]
