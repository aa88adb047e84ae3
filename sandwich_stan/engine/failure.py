"""The error that carries Stan's own words."""

from sandwich_stan.errors import SandwichError


class StanFailure(SandwichError):
    """Stan refused a program, its data or a run. Line numbers refer to the file 'program.stan'."""
