"""A job with its worker running: the log density, the pointwise terms and the user's variables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sandwich_stan.engine.worker import Instance
from sandwich_stan.errors import ProgramError
from sandwich_stan.language.derive import Task
from sandwich_stan.language.plan import Summand
from sandwich_stan.reporting.labels import as_columns, element_labels
from sandwich_stan.stats.ascent import Objective
from sandwich_stan.workflow.program.instances import Instances, Overrides
from sandwich_stan.workflow.program.rows import Rows
from sandwich_stan.workflow.program.settings import density_settings, settings
from sandwich_stan.workflow.program.variables import Variables, written_as

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.job import Job
    from sandwich_stan.workflow.program.proof import Layout


class Model:
    """Get one from `Job.open`. `points` are unconstrained, of shape (k, dimension)."""

    def __init__(self, job: "Job", alone: bool) -> None:
        self.job = job
        self._instances = Instances(job, alone)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._instances.close()

    def instance(self, data_overrides: Mapping[str, Any] | None = None, **changes: Any) -> Instance:
        """The derived program under these settings. It is valid until the next call."""
        return self._instances.get(self._overrides(data_overrides, **changes))

    def _overrides(self, data_overrides: Mapping[str, Any] | None, **changes: Any) -> Overrides:
        return Overrides(settings(self.job.plan, **changes) | dict(data_overrides or {}))

    def _latest(self) -> Instance:
        """Any instance serves for the parameters' transforms."""
        return self._instances.latest or self.instance()

    @property
    def last_failure(self) -> str:
        """Stan's message for the last point that it rejected in the latest call."""
        return self.job.cite(self._latest().last_failure)

    @property
    def layout(self) -> "Layout":
        assert self.job.layout is not None
        return self.job.layout

    @property
    def rows(self) -> Rows:
        return self.layout.rows

    @property
    def dimension(self) -> int:
        return len(self.owners)

    @property
    def owners(self) -> list[str]:
        return self.layout.variables.owners

    @property
    def coordinate_names(self) -> list[str]:
        return self.layout.variables.coordinate_names

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.layout.variables.shapes

    @property
    def parameters(self) -> list[str]:
        return self.layout.variables.of("parameters")

    @property
    def transformed(self) -> list[str]:
        return self.layout.variables.of("transformed parameters")

    @property
    def generated(self) -> list[str]:
        return self.layout.variables.of("generated quantities")

    @property
    def labels(self) -> list[str]:
        return element_labels(self.shapes, self.parameters)

    @property
    def score_source(self) -> str:
        return self.job.plan.variable or "model block"

    def _executed(self) -> list[tuple[Summand, int]]:
        pairs = zip(self.job.plan.summands, self.layout.executed.tolist(), strict=False)
        return [(summand, count) for summand, count in pairs if count]

    def _is_likelihood(self, summand: Summand) -> bool:
        return (
            summand.role != "prior"
            if summand.switch is None
            else bool(self.layout.is_likelihood[summand.switch])
        )

    def statements(self, likelihood: bool) -> list[str]:
        """The likelihood's statements that run under these data, or the prior's. A mixed one is split."""
        summands = [summand for summand, _ in self._executed()]
        mixed = {item.place for item in summands if self._is_likelihood(item) != likelihood}
        own = (item for item in summands if self._is_likelihood(item) == likelihood)
        return list(
            dict.fromkeys(
                f"{item.place}: {item.text if item.place in mixed else item.statement}" for item in own
            )
        )

    @property
    def likelihood_statements(self) -> list[str]:
        return self.statements(likelihood=True)

    def outcomes(self) -> dict[str, np.ndarray]:
        """The outcomes that are variables of the data block."""
        plan, values = self.job.plan, self.job.values
        used = [outcome for outcome in plan.outcomes if outcome.name in self.rows.modelled]
        own = [outcome.name for outcome in used if not outcome.censored] or [outcome.name for outcome in used]
        names = plan.observed if plan.variable else own
        return {name: values[name] for name in names if isinstance(values.get(name), np.ndarray)}

    def stan_data(
        self, *, prior: bool = True, power: float = 1.0, weights: np.ndarray | None = None
    ) -> dict[str, Any]:
        return self.job.stan_data(prior=prior, power=power, weights=weights)

    def log_density(
        self,
        points: np.ndarray,
        *,
        prior: bool = True,
        power: float = 1.0,
        weights: np.ndarray | None = None,
        gradient: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`prior + power * sum(weights * terms)` up to a constant, and its gradient; -inf where Stan rejects.

        The prior includes the Jacobian of the parameters' transforms.
        """
        return self.objective(prior=prior, power=power, weights=weights, gradient=gradient)(points)

    def objective(
        self, *, prior: bool, power: float = 1.0, weights: np.ndarray | None = None, gradient: bool = True
    ) -> Objective:
        """`log_density` as a function of the points alone."""
        overrides = Overrides(density_settings(self.job.plan, self.layout, prior, power, weights))

        def at(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = self._instances.share(
                overrides,
                points,
                lambda each, part: each.log_density(part, jacobian=prior, gradient=gradient),
            )
            values, gradients = zip(*parts, strict=True)
            return _joined(values), _joined(gradients)

        return at

    def raw_terms(
        self,
        points: np.ndarray,
        row_of_slot: np.ndarray,
        rows: int,
        data_overrides: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        overrides = self._overrides(data_overrides, task=Task.TERMS, row=row_of_slot, size=rows)
        return _joined(
            self._instances.share(overrides, points, lambda each, part: each.write(part, ["sandwich_values"]))
        )

    def terms(
        self,
        points: np.ndarray,
        only: np.ndarray | None = None,
        data_overrides: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Each row's log-likelihood, constants included, (k, rows); NaN where Stan rejects.

        With the mask `only`, the result has those rows alone, and the others are not computed.
        """
        slots, rows = self.rows.of_slot, self.rows.count
        if only is not None:
            slots, rows = np.append(0, np.cumsum(only) * only).astype(np.int32)[slots], int(only.sum())
        terms = self.raw_terms(points, slots, rows, data_overrides)
        return terms if self.layout.scale == 1 else self.layout.scale * terms

    def summed_terms(self, points: np.ndarray, group_of_row: np.ndarray, groups: int) -> np.ndarray:
        """The terms added up within groups of rows, (k, groups). A row of group -1 is left out."""
        slots = np.append(0, group_of_row + 1).astype(np.int32)[self.rows.of_slot]
        return self.layout.scale * self.raw_terms(points, slots, groups)

    def group_terms(self, points: np.ndarray) -> np.ndarray:
        """Element by element, the prior's terms that tie a container parameter to others. No Jacobians."""
        size = sum(count for summand, count in self._executed() if summand.ties_parameters)
        return self.instance(task=Task.GROUP_TERMS, size=size).write(points, ["sandwich_values"])

    def replicate(self, points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Observed values (m,), their replicates (k, m) from the likelihood's statements, and their rows."""
        used = [
            (item, count)
            for item, count in self._executed()
            if self._is_likelihood(item) and not item.constant
        ]
        obstacle = next((item for item, _ in used if not item.replicable), None)
        if obstacle is None:
            size = 3 * sum(count for _, count in used)
            found = self.instance(task=Task.REPLICATES, size=size).write(points, ["sandwich_values"], seed)
            valid = found[np.isfinite(found[:, 0])]
            if not len(valid):
                raise ProgramError(f"Stan cannot draw replicates of the outcome. {self.last_failure}")
            slots = valid[0, ::3].astype(int)
            if len(np.unique(slots)) == len(slots):
                return valid[0, 1::3], found[:, 2::3], self.rows.of_slot[slots - 1] - 1
        obstacle = obstacle or used[0][0]
        raise ProgramError(
            f"Replicates cannot be drawn from {obstacle.place} ({obstacle.statement}), which is not one "
            "plain distribution with an `_rng` for each outcome. Add y_rep, of the outcome's shape, to "
            "generated quantities."
        )

    def constrain(self, points: np.ndarray) -> np.ndarray:
        return self._latest().write(points, self.parameters)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        return self._latest().unconstrain(values)

    def flatten(self, variables: Mapping[str, np.ndarray]) -> np.ndarray:
        """From each parameter's values (k, *shape) to the columns (k, p) that `labels` names."""
        return as_columns([variables[name] for name in self.parameters], leading=1)

    def generate(
        self,
        points: np.ndarray,
        names: Sequence[str],
        seed: int,
        data_overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, np.ndarray]:
        """The user's variables (k, *shape) at these points, from any block; NaN where Stan rejects."""
        return self.read(self.layout.variables, points, names, seed, data_overrides)

    def read(
        self,
        variables: Variables,
        points: np.ndarray,
        names: Sequence[str],
        seed: int,
        data_overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, np.ndarray]:
        blocks = {variables.blocks[name] for name in names}
        task = Task.GENERATED if "generated quantities" in blocks else Task.TRANSFORMED
        instance = self._latest() if blocks <= {"parameters"} else self.instance(data_overrides, task=task)
        written = [written_as(instance, name) for name in names]
        columns, start, found = instance.write(points, [own for own, _ in written], seed), 0, {}
        for name, (_, shape) in zip(names, written, strict=True):
            stop = start + int(np.prod(shape))
            found[name] = columns[:, start:stop].reshape(len(columns), *shape, order="F")
            if name in self.job.plan.integers and not np.isnan(found[name]).any():
                found[name] = found[name].astype(np.int64)
            start = stop
        return found


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
