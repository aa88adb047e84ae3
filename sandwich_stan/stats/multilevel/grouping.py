"""Groupings: partitions of the rows into units, each with the parameters whose values stay in one unit."""

from dataclasses import dataclass, replace

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.multilevel.probe import Probe
from sandwich_stan.stats.multilevel.sparsity import Partition


@dataclass(frozen=True, eq=False)
class Grouping:
    """Units that are independent, given every parameter but `members`."""

    name: str  # the outermost level's parameter, or "cluster" for the user's labels
    members: tuple[str, ...]
    partition: Partition

    @property
    def groups(self) -> int:
        """How many units count. Stray rows outside the members' groups do not, unless they are the most."""
        sizes = self.partition.sizes[: self.partition.of_coordinate.max() + 1]
        if 2 * sizes.sum() > self.partition.rows:
            return int(np.count_nonzero(sizes))
        return self.partition.filled

    def lies_within(self, clusters: Codes) -> bool:
        """Whether each unit's rows share one of `clusters` (n,)."""
        cluster_of_unit = np.zeros(self.partition.count, dtype=np.int64)
        cluster_of_unit[self.partition.of_row] = clusters
        return bool((cluster_of_unit[self.partition.of_row] == clusters).all())


class GroupFinder:
    """Sorts a model's latent parameters into groupings. Those that fit none span the units."""

    def __init__(self, probe: Probe, latents: list[str]) -> None:
        self.probe, self.latents = probe, latents
        self._alone = {name: Grouping(name, (name,), probe.partition([name])) for name in latents}
        self.separable = sorted(filter(probe.separates, latents), key=self.levels, reverse=True)

    def natural(self) -> list[Grouping]:
        """The outermost grouping of each nest of levels that has enough units. Several are crossed."""
        found: list[Grouping] = []
        for seed in self.seeds():
            if any(seed in grouping.members for grouping in found):
                continue
            grouping = self._attach(self._alone[seed])
            if not self._is_usable(grouping, crossed=bool(found)):
                continue
            for name in self.separable:
                if name in grouping.members or not self._may_join(name, grouping):
                    continue
                wider = self._attach(self._with(name, grouping))
                largest = max(self.probe.rows / 2, grouping.partition.sizes.max())
                if self._is_usable(wider, crossed=bool(found)) and wider.partition.sizes.max() <= largest:
                    grouping = wider if wider.groups < grouping.groups else replace(wider, name=grouping.name)
            found.append(grouping)
        return found

    def tied(self) -> list[Grouping]:
        """The groups of parameters whose prior or constraint ties their elements together."""
        levels = {name: self.probe.tied_levels(name) for name in self.latents if name not in self.separable}
        found = [self.within(codes, name) for name, codes in levels.items() if codes is not None]
        return [grouping for grouping in found if self._is_usable(grouping, crossed=True)]

    def within(self, clusters: Codes, label: str = "cluster") -> Grouping:
        """The given clusters (n,) as units, with every parameter whose values stay in one."""
        grouping = Grouping(label, (), self.probe.partition([], clusters))
        for name in self.separable:
            wider = self._with(name, grouping, clusters)
            if self._may_join(name, grouping) and wider.partition.filled == grouping.partition.filled:
                grouping = wider
        return self._attach(grouping, clusters)

    def seeds(self) -> list[str]:
        """The separable parameters, finest first, but for upper levels that act only through lower ones."""
        return [name for name in self.separable if self._moves_rows(name) or not self._linked(name)]

    def alone(self, name: str) -> Grouping:
        return self._alone[name]

    def count_global(self, grouping: Grouping) -> int:
        return self.probe.model.dimension - len(self.probe.joined(list({*self.latents, *grouping.members})))

    def _is_usable(self, grouping: Grouping, *, crossed: bool) -> bool:
        needed = self.count_global(grouping)
        # A second factor with few levels would set the t tails of everything, for little gain.
        return grouping.groups > max(needed, thresholds.FEWEST_CROSSED_LEVELS - 1 if crossed else 1)

    def _with(self, name: str, grouping: Grouping, clusters: Codes | None = None) -> Grouping:
        members = (name, *grouping.members)
        return Grouping(
            name if clusters is None else grouping.name, members, self.probe.partition(members, clusters)
        )

    def _attach(self, grouping: Grouping, clusters: Codes | None = None) -> Grouping:
        """Add the other parameters that have a value for each unit, such as a free intercept or scale."""
        for name, own in self.probe.coordinates.items():
            if name in self.latents or name in grouping.members or 2 * len(own) < max(grouping.groups, 5):
                continue
            members = (*grouping.members, name)
            partition = self.probe.partition(members, clusters)
            if partition.filled == grouping.partition.filled and self.probe.separates(name):
                grouping = Grouping(grouping.name, members, partition)
        return grouping

    def _may_join(self, name: str, grouping: Grouping) -> bool:
        return name in self.seeds() or any(other in grouping.members for other in self._linked(name))

    def levels(self, name: str) -> int:
        return int(self._alone[name].partition.of_coordinate.max()) + 1

    def _moves_rows(self, name: str) -> bool:
        return bool((self.probe.footprint(name).outputs < self.probe.rows).any())

    def _linked(self, name: str) -> list[str]:
        """The other latent parameters that share a prior term with this one."""
        terms = self.probe.footprint(name).outputs
        terms = terms[terms >= self.probe.rows]
        return [
            x for x in self.latents if x != name and np.isin(terms, self.probe.footprint(x).outputs).any()
        ]
