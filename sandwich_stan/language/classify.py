"""Decides whether each summand of the target is prior or likelihood, and says so where it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.anchors import Anchors
from sandwich_stan.language.flow import Flow, guard_of
from sandwich_stan.language.outcomes import Outcome, is_prior_density, is_spatial_prior

Role = Literal["prior", "likelihood", "joint", "doubt"]


@dataclass(frozen=True)
class Verdict:
    role: Role
    reason: str = ""  # Completes "this statement ...".
    anchor: s.Expression | None = None  # A reference to the outcome that gives the term's rows.
    aligned: bool = False  # The term's elements match the anchor's rows one to one.
    shared: bool = False  # The term is a total, of which each of the anchor's rows has an equal part.


PRIOR = Verdict("prior")


class Classifier:
    def __init__(self, flow: Flow, outcomes: Mapping[str, Outcome]) -> None:
        self.flow, self.scope, self.outcomes = flow, flow.scope, outcomes
        self.anchors = Anchors(flow, outcomes)
        self.by_hand = not any(outcome.family for outcome in outcomes.values())

    def _reads(self, node: s.Node) -> bool:
        return self.flow.reads(node, self.outcomes)

    def _steered(self, around: s.Body) -> bool:
        return any(map(self._reads, filter(None, map(guard_of, around))))

    def judge(self, term: s.Term, around: s.Body, others: list[s.Term]) -> Verdict:
        core = term.core
        if isinstance(core, s.Call) and densities.is_probability(core):
            if self._reads(core.arguments[0]):
                return Verdict("likelihood")
            if self.flow.parameters(core.arguments[0]):
                return self._judge_parameter_density(term, core, around)
        if self._reads(term):
            if any(
                is_prior_density(self.flow, call) and not self._reads(call)
                for call in self.flow.probabilities(core)
            ):
                return Verdict("doubt", "reads the outcome, but also holds a density of parameters alone")
            return self.place(term, around)
        if term.jacobian or self._holds_only_priors(term) or is_spatial_prior(self.flow, term):
            return PRIOR
        if self._steered(around) or self.anchors.from_loop(term, around):
            return self.place(term, around)
        return self._judge_stray(term, around, others)

    def place(self, term: s.Term, around: s.Body) -> Verdict:
        """The verdict on a term that is known to be likelihood."""
        core = term.core
        if isinstance(core, s.Call) and densities.is_probability(core) and self._reads(core.arguments[0]):
            return Verdict("likelihood")
        own = self._reads(term) or self._steered(around)
        anchor = self.anchors.from_loop(term, around, plain=own)
        if own or anchor:
            return Verdict("likelihood", anchor=anchor)
        if anchor := self.anchors.from_position(term, around):
            return Verdict("likelihood", anchor=anchor, aligned=True)
        if anchor := self.anchors.from_count(term):
            return Verdict("likelihood", anchor=anchor, shared=True)
        return Verdict("joint", "belongs to no one row")

    def _holds_only_priors(self, term: s.Term) -> bool:
        """Such as a mixture prior, or a total of priors."""
        calls = [call for call in self.flow.probabilities(term.core) if self.flow.parameters(call)]
        return bool(calls) and all(is_prior_density(self.flow, call) for call in calls)

    def _judge_parameter_density(self, term: s.Term, core: s.Call, around: s.Body) -> Verdict:
        if self._reads(term) or self._steered(around):
            return Verdict("doubt", "has parameters as its variate, but reads single outcomes")
        if name := self._foreign_data(core.arguments[0]):
            return Verdict("doubt", f"has both parameters and the data {name} in its variate")
        return PRIOR

    def _foreign_data(self, value: s.Node, *, steering: bool = False) -> str | None:
        """A data container in `value` that may be an outcome, since it is not sized like the parameters."""
        flow, declared = self.flow, self.scope.declared
        parameters = {name for part in s.find(value, s.Name) for name in flow.parameters(part)}
        own = {flow.size_text(side) for name in parameters for side in declared[name].shape}
        for node in flow.reach(value, steering=steering, until_fixed=True):
            if isinstance(node, s.Name) and flow.is_fixed(node.name) and declared[node.name].shape:
                first, *others = map(flow.size_text, declared[node.name].shape)
                if first not in own and (first in self.anchors.sizes or own.isdisjoint(others)):
                    return node.name
        return None

    def _size(self, name: str) -> str:
        shape = self.scope.declared[name].shape
        return self.flow.size_text(shape[0]) if shape else ""

    def _has_latent_rows(self, value: s.Expression) -> bool:
        return any(self._size(name) in self.anchors.sizes for name in self.flow.parameters(value))

    def _judge_stray(self, term: s.Term, around: s.Body, others: list[s.Term]) -> Verdict:
        """A term that neither reads an outcome nor stands beside one."""
        flow, core = self.flow, term.core
        varies = any(flow.parameters(name) for name in s.find(term, s.Name))
        calls = [call for call in flow.probabilities(core) if flow.parameters(call)]
        if varies and set(flow.containers(term, steering=True, summaries=True)) & set(self.outcomes):
            return Verdict("doubt", "reads the outcome through a summary, such as a sum over the rows")
        if self._normalises_prior(term, calls, others):
            return PRIOR
        placed = self.place(term, around)
        if not varies:
            # A constant changes no interval, but the pointwise log-likelihood needs its own.
            own = placed.role == "likelihood" and self.by_hand and not flow.probabilities(core)
            return placed if own else PRIOR
        if placed.role == "likelihood":
            if calls or (self.by_hand and (flow.containers(term) or not self._has_latent_rows(core))):
                return placed
            return Verdict("doubt", "has a part for each row, but reads no outcome")
        if calls and not self.outcomes:
            return Verdict("joint", "models a single value, not rows")
        if calls:
            return Verdict(
                "doubt", "is the probability of a single fixed value, which may be data or a prior"
            )
        return self._judge_by_hand(term)

    def _normalises_prior(self, term: s.Term, calls: list[s.Call], others: list[s.Term]) -> bool:
        """Whether it is the tail probability of a truncated prior that another term states."""

        def signature(call: s.Call) -> tuple[str, str]:
            return densities.family(call), s.listed(call.arguments[1:])

        priors = {
            signature(other.core)
            for other in others
            if isinstance(other.core, s.Call) and is_prior_density(self.flow, other.core)
        }
        tails = self.flow.probabilities(term.core)
        return bool(tails) and all(
            not densities.is_density(call) and signature(call) in priors for call in tails
        )

    def _judge_by_hand(self, term: s.Term) -> Verdict:
        """A hand-written prior or Jacobian, unless it reads data that no prior would."""
        flow = self.flow
        sizes = (node for node in flow.reach(term) if isinstance(node, s.Name | s.Call))
        if any(flow.size_text(node) in self.anchors.sizes for node in sizes):
            return Verdict("doubt", "reads the number of rows, but no outcome")
        if name := self._foreign_data(term, steering=True):
            return Verdict("doubt", f"reads the data {name}, but is not a density of them")
        return PRIOR
