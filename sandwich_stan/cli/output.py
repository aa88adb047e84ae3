"""What a command does with its result: a table to standard output, and the files that were asked for."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandwich_stan.cli.messages import say, warn
from sandwich_stan.cli.stan_csv import write_draws
from sandwich_stan.errors import SandwichError

if TYPE_CHECKING:
    from sandwich_stan.results.base import Result
    from sandwich_stan.results.draws import DrawsResult


def given_only(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that were not used, so that Python's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Output:
    """The options that say what to do with a result."""

    form: str = "text"
    prob: float | None = None
    var_names: list[str] | None = None
    save: Path | None = None
    row_variables: bool = True
    checks: bool = True
    refits: int | None = None
    report: Path | None = None
    stan_csv: Path | None = None

    def __post_init__(self) -> None:
        if self.save and self.report and self.save.resolve() == self.report.resolve():
            raise click.UsageError(f"--save and --report both name {self.save}. Give each its own file.")
        if not self.save and (self.refits is not None or not (self.row_variables and self.checks)):
            raise click.UsageError("--no-row-variables, --no-checks and --refits need --save.")
        if self.refits is not None and not self.checks:
            raise click.UsageError("--refits is for the checks, which --no-checks leaves out. Give only one.")

    @classmethod
    def split(cls, options: dict[str, Any]) -> tuple["Output", dict[str, Any]]:
        """These options, and those of the others that were given, which go to the Python call."""
        given = given_only(options)
        own = {field.name: given.pop(field.name) for field in dataclasses.fields(cls) if field.name in given}
        return cls(**own), given

    def deliver(self, result: "DrawsResult") -> None:
        """Files first, so that a closed pipe does not cost the fit. The table follows even if they fail."""
        try:
            self._write_files(result)
        except SandwichError:
            self.show(result)
            raise
        self.show(result)

    def show(self, result: "Result") -> None:
        for doubt in result.warnings:
            warn(doubt)
        click.echo(self._table(result), nl=False)

    def _write_files(self, result: "DrawsResult") -> None:
        if (self.save and self.checks) or self.report:
            say("Diagnosing the fit and checking its predictions, for the file.")
        if self.save:
            result.save(self.save, row_variables=self.row_variables, checks=self.checks, refits=self.refits)
            say(f"Saved {self.save}")
        if self.report:
            say(f"Wrote {result.report(self.report)}")
        if self.stan_csv:
            write_draws(result, self.stan_csv, self.var_names)

    def _table(self, result: "Result") -> str:
        from sandwich_stan.reporting.tables import format_table
        from sandwich_stan.results.tempered import TemperedFit

        if (self.form, self.prob, self.var_names) == ("text", None, None):
            return dataclasses.replace(result.overview(), warnings=()).as_text() + "\n"
        if isinstance(result, TemperedFit):  # no column holds it
            say(f"eta = {result.eta!r}")
        table = result.summary(**given_only({"prob": self.prob, "var_names": self.var_names}))
        return format_table(table, self.form)
