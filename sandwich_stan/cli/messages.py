"""Progress and warnings, which go to standard error."""

import functools

import click


def say(message: str) -> None:
    click.echo(message, err=True)


@functools.cache  # a doubt arrives twice: as it is raised, and stored on the result
def warn(message: str) -> None:
    from sandwich_stan.reporting.tables import printable

    say(f"Warning: {printable(message)}")
