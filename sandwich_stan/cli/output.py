"""Tables to standard output, everything else to standard error, and files where they were asked for."""

import contextlib
import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

import click

from sandwich_stan.errors import SandwichError


def say(message: str) -> None:
    click.echo(message, err=True)


@functools.cache  # a doubt arrives twice: as it is raised, and stored on the result
def warn(message: str) -> None:
    from sandwich_stan.reporting.tables import printable

    say(f"Warning: {printable(message)}")


@dataclasses.dataclass(frozen=True)
class Output:
    """The options that say what to do with a result."""

    form: str = "text"
    prob: float | None = None
    var_names: list[str] | None = None
    save: Path | None = None
    report: Path | None = None
    stan_csv: Path | None = None

    def __post_init__(self) -> None:
        if self.save and self.report and self.save.resolve() == self.report.resolve():
            raise click.UsageError(f"--save and --report both name {self.save}. Give each its own file.")

    @classmethod
    def split(cls, options: dict[str, Any]) -> tuple["Output", dict[str, Any]]:
        """These options, and those of the others that were given, which go to the Python call."""
        given = {name: value for name, value in options.items() if value is not None}
        own = {field.name: given.pop(field.name) for field in dataclasses.fields(cls) if field.name in given}
        return cls(**own), given

    def deliver(self, result: Any) -> None:
        """Files first, so that a closed pipe does not cost the fit. The table follows even if they fail."""
        try:
            self._write_files(result)
        except SandwichError:
            self._show(result)
            raise
        self._show(result)

    def _write_files(self, result: Any) -> None:
        if self.save or self.report:
            say("Diagnosing the fit and checking its predictions, for the file.")
        if self.save:
            say(f"Saved {result.save(self.save)}")
        if self.report:
            say(f"Wrote {result.report(self.report)}")
        if self.stan_csv:
            self._write_draws(result, self.stan_csv)

    def _show(self, result: Any) -> None:
        for doubt in result.warnings:
            warn(doubt)
        click.echo(self._table(result), nl=False)

    def _table(self, result: Any) -> str:
        from sandwich_stan.reporting.tables import format_table

        if (self.form, self.prob, self.var_names) == ("text", None, None):
            return dataclasses.replace(result.overview(), warnings=()).as_text() + "\n"
        if hasattr(result, "eta"):  # no column holds it
            say(f"eta = {result.eta!r}")
        level = {} if self.prob is None else {"prob": self.prob}
        return format_table(result.summary(var_names=self.var_names, **level), self.form)

    def _write_draws(self, result: Any, path: Path) -> None:
        """Outputs with a value for every row are most of a file's size, so they come only by name."""
        from sandwich_stan.engine.draws import Draws, write_csv
        from sandwich_stan.reporting.files import replacing

        variables, rows = result.record.variables, result.record.rows
        derived = [*variables.transformed, *variables.generated]
        small = [name for name in derived if variables.size(name) < rows]
        names = dict.fromkeys([*variables.parameters, *small, *variables.select(self.var_names)])
        values = result.variables(result.draws, list(names))
        draws = Draws(values, getattr(result, "sample_stats", {}), result.record.seed)
        numbered = (path.with_name(f"{path.name.removesuffix('.csv')}_{k}.csv") for k in itertools.count(1))
        targets = list(itertools.islice(numbered, result.draws.shape[0]))
        with contextlib.ExitStack() as stack:  # no file takes its place until every one is written
            for chain, target in enumerate(targets):
                write_csv(
                    draws, chain, stack.enter_context(replacing(target)), Path(result.record.program).stem
                )
        say(f"Wrote {', '.join(map(str, targets))}")
        # An earlier run's further chains would be read as part of this one.
        for earlier in itertools.takewhile(Path.is_file, numbered):
            earlier.unlink()
            say(f"Removed {earlier}, a chain of the draws that these replace.")
        if left_out := [name for name in derived if name not in names]:
            say(f"Left out {', '.join(left_out)}, with a value for every row. --var-names adds them.")
