"""A program with its data, read, analysed and built, but with no process running."""

import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sandwich_stan.engine import stanc
from sandwich_stan.engine.build import Build, build
from sandwich_stan.engine.data import read_data, stan_values
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.language.plan import Plan, declared_types, make_plan
from sandwich_stan.language.source import Source, read_source
from sandwich_stan.language.types import Builtins
from sandwich_stan.workflow.program import bundled
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.program.proof import Layout, NeedsLogLik, prove
from sandwich_stan.workflow.program.settings import density_settings

Likelihood = str | tuple[int, ...] | None


@dataclass(eq=False)
class Job:
    """Picklable. The first `open` proves the split and keeps what it found in `layout`."""

    program: Source
    bundled_name: str | None
    likelihood: Likelihood
    user_header: Path | None
    seed: int
    data: dict[str, Any]  # All that the user gave, labels too.
    values: dict[str, Any]  # What the program declares, as Stan takes it.
    plan: Plan
    build: Build
    layout: Layout | None = None

    @property
    def name(self) -> str:
        return self.bundled_name or self.program.name

    @property
    def source(self) -> str:
        return self.program.text

    def cite(self, message: str) -> str:
        """Stan's message about the derived program, with the user's files and lines."""
        return self.program.cite(message, self.plan.lines).replace("sandwich_out_", "")

    def open(self, *, alone: bool = False) -> Model:
        """With `alone` the model keeps to one worker, as it should when other tasks fill the cores."""
        model = Model(self, alone)
        try:
            if self.layout is None:
                self.layout = prove(model)
        except NeedsLogLik:
            model.close()
            self.plan = _plan(self.program, self.values, "log_lik")
            self.build = _build(self.plan, self.user_header)
            return self.open(alone=alone)
        except BaseException:
            model.close()
            raise
        return model

    def stan_data(
        self, *, prior: bool = True, power: float = 1.0, weights: np.ndarray | None = None
    ) -> dict[str, Any]:
        """The data for CmdStan. By default it runs the user's own model block."""
        return self.values | density_settings(self.plan, self.layout, prior, power, weights)

    def with_data(self, data: Any) -> "Job":
        return _assemble(self.program, self.bundled_name, data, self.likelihood, self.user_header, self.seed)

    def rebuilt(self) -> "Job":
        """The job with executables from this machine's cache, for a job that came from another machine."""
        return replace(self, build=_build(self.plan, self.user_header))


def prepare(
    program: Any,
    data: Any,
    *,
    likelihood: str | int | Sequence[int] | None = None,
    include_paths: Any = None,
    user_header: str | os.PathLike[str] | None = None,
    seed: int,
) -> Job:
    chosen = _read_likelihood(likelihood)
    path, name = _locate(program)
    several = np.iterable(include_paths) and not isinstance(include_paths, str)
    folders = include_paths if several else [] if include_paths is None else [include_paths]
    source = read_source(path, [_as_path("include_paths", folder) for folder in folders])
    header = None if user_header is None else _as_path("user_header", user_header)
    try:
        stanc.check(source.text, header is not None)
    except StanFailure as failure:
        raise ProgramError(
            f"{source.name} does not compile.\n{_with_advice(source.cite(str(failure)))}"
        ) from None
    return _assemble(source, name, data, chosen, header, seed)


def _as_path(option: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise OptionError(f"{option} has {given!r}, which is not a path.")
    return Path(given).expanduser().absolute()


def _with_advice(message: str) -> str:
    if "declared without specifying a definition" in message:
        return f"{message}\nIf the function is written in C++, give its file as user_header=."
    if "Syntax error" in message or "undeclared identifier" in message:
        return (
            f"{message}\nIf the program was written before Stan 2.33, it may use syntax that Stan has "
            "removed. CmdStan 2.32's `stanc --print-canonical` updates the whole file."
        )
    return message


def _read_likelihood(given: Any) -> Likelihood:
    if given is None or isinstance(given, str):
        return given
    lines = list(given) if np.iterable(given) else [given]
    if not lines or not all(
        isinstance(line, numbers.Integral) and not isinstance(line, bool) for line in lines
    ):
        raise OptionError(
            f"likelihood is {given!r}, but must be a pointwise variable's name, or line numbers."
        )
    return tuple(sorted(map(int, lines)))


def _locate(program: Any) -> tuple[Path, str | None]:
    """The program's file, and its name if it is a bundled one."""
    if isinstance(program, str) and (path := bundled.find(program)):
        return path, program
    file = getattr(program, "stan_file", program)
    if not isinstance(file, str | os.PathLike):
        raise ProgramError(
            f"program is of type {type(program).__name__} and has no Stan file. Give the path of a .stan "
            "file, a CmdStanModel made with stan_file=, or a bundled program's name."
        )
    if "{" in str(file) and "\n" in str(file):
        raise ProgramError(
            "program looks like Stan code. Save it to a .stan file, and give that file's path."
        )
    path = Path(file).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it accepts a name of any length)
        raise ProgramError(
            f"There is no file {file}. Give the path of a .stan file, or one of the bundled programs: "
            f"{', '.join(bundled.names())}."
        )
    return path, None


def _assemble(
    source: Source, name: str | None, data: Any, likelihood: Likelihood, header: Path | None, seed: int
) -> Job:
    raw = read_data(data)
    raw = raw if name is None else bundled.complete(name, raw)
    declared = declared_types(source, "data")
    values = stan_values({"emit_scores": 0} | raw, declared)
    try:
        plan = _plan(source, values, likelihood)
    except ProgramError:
        if likelihood is not None or not _has_log_lik(source):
            raise
        plan = _plan(source, values, "log_lik")
    return Job(source, name, likelihood, header, seed, raw, values, plan, _build(plan, header))


def _has_log_lik(source: Source) -> bool:
    return any(
        "log_lik" in declared_types(source, block)
        for block in ("transformed parameters", "generated quantities")
    )


@functools.cache
def _builtins() -> Builtins:
    return Builtins(stanc.signatures())


def _plan(source: Source, values: Mapping[str, Any], likelihood: Likelihood) -> Plan:
    shapes = tuple((name, value.shape) for name, value in values.items() if isinstance(value, np.ndarray))
    return make_plan(source, _builtins(), shapes, likelihood)


def _build(plan: Plan, header: Path | None) -> Build:
    try:
        return build(plan.derived, header)
    except StanFailure as failure:
        raise ProgramError(
            f"{plan.source.name} is valid, but the program that sandwich_stan derives from it does not "
            "compile. Writing the statement below in a plainer way, or as a loop over the rows, should "
            "avoid this.\n" + plan.source.cite(str(failure), plan.lines)
        ) from None
