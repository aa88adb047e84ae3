"""Decides whether each summand of the target is prior or likelihood, and says so where it cannot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.anchors import Anchors
from sandwich_stan.language.flow import Flow, guard_of, loops_in
from sandwich_stan.language.handwritten import HandWritten
from sandwich_stan.language.outcomes import Outcome, is_prior_density, is_spatial_prior

Role = Literal["prior", "likelihood", "joint", "hidden", "doubt"]


@dataclass(frozen=True)
class Verdict:
    role: Role
    reason: str = ""  # Completes "this statement ...".
    anchor: s.Expression | None = None  # A reference to the outcome that gives the term's rows.
    aligned: bool = False  # The term's elements match the anchor's rows one to one.
    shared: bool = False  # The term is a total, of which each of the anchor's rows has an equal part.


PRIOR = Verdict("prior")


class Classifier:
    """`around` has every term of the target, with the statements that enclose it."""

    def __init__(self, flow: Flow, outcomes: Mapping[str, Outcome], around: Mapping[s.Term, s.Body]) -> None:
        self.flow, self.scope, self.outcomes, self.around = flow, flow.scope, outcomes, around
        self.anchors = Anchors(flow, outcomes)
        self.hand_written = HandWritten(flow, self.anchors.sizes, around)
        self.has_no_density = not any(outcome.family for outcome in outcomes.values())

    def _reads(self, node: s.Node) -> bool:
        return self.flow.reads(node, self.outcomes)

    def _steered(self, around: s.Body) -> bool:
        return any(map(self._reads, filter(None, map(guard_of, around))))

    def judge(self, term: s.Term) -> Verdict:
        core, around = term.core, self.around[term]
        if densities.is_probability(core):
            if self._reads(core.arguments[0]):
                return Verdict("likelihood")
            if self.flow.parameters(core.arguments[0]):
                return self._judge_parameter_density(term, core)
        if self._reads(term):
            if any(
                is_prior_density(self.flow, call) and not self._reads(call)
                for call in self.flow.probabilities(core)
            ):
                return Verdict("doubt", "reads the outcome, but also holds a density of parameters alone")
            return self.place(term)
        if term.jacobian or self._holds_only_priors(term) or is_spatial_prior(self.flow, term):
            return PRIOR
        if self._steered(around):
            return self.place(term)
        if self.anchors.from_loop(term, around):
            return self._judge_beside_rows(term)
        return self._judge_stray(term)

    def place(self, term: s.Term) -> Verdict:
        """The verdict on a term that is known to be likelihood."""
        core, around = term.core, self.around[term]
        if densities.is_probability(core) and self._reads(core.arguments[0]):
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

    def _judge_beside_rows(self, term: s.Term) -> Verdict:
        """A term that reads no outcome, in a loop that does. The loop may hold priors too."""
        loop = loops_in(self.around[term])[-1]
        beside, own = list(s.find(loop, s.Term)), self.flow.parameters_named(term)
        if self._normalises_prior(term, beside) and not self._normalises_likelihood(term):
            return PRIOR
        if own and not self.flow.probabilities(term.core) and not self.flow.containers(term):
            priors = [other for other in beside if is_prior_density(self.flow, other.core)]
            jeffreys = any(map(self._is_plain_likelihood, beside)) and self._is_jeffreys(term)
            if jeffreys or any(own <= self.flow.parameters_named(other) for other in priors):
                return Verdict("doubt", "reads no outcome, and may be part of a prior in the same loop")
        return self.place(term)

    def _is_plain_likelihood(self, term: s.Term) -> bool:
        """Whether it is one of Stan's own densities of data, which needs no Jacobian."""
        core = term.core
        if not densities.is_density(core) or self.scope.overload(core):
            return False
        return self._reads(core.arguments[0]) and not self.flow.parameters(core.arguments[0])

    def _is_jeffreys(self, term: s.Term) -> bool:
        """Such as `-log(sigma[j])`."""
        match term.core.right if isinstance(term.core, s.Binary) else term.core:
            case s.Call("log", (s.Index(s.Name(name)),)):
                return self.scope.block.get(name) == "parameters" and str(term.factor or term.core)[0] == "-"
        return False

    def _imputes_censored(self, core: s.Call) -> bool:
        """Whether bounded parameters have the very distribution of an outcome."""
        variate = core.arguments[0]
        name = str(variate.base if isinstance(variate, s.Index) else variate)
        if self.scope.block.get(name) != "parameters" or not self.scope.declared[name].shape:
            return False

        def signature(call: s.Call) -> tuple[str, frozenset[str]]:
            plain = densities.without_glm(call)
            return densities.family(plain), self.flow.parameters_named(plain.arguments[1:])

        bounds = [bound for bound in self.scope.declared[name].bounds if bound.keyword in ("lower", "upper")]
        family, given = signature(core)
        cuts = any(s.names_in(bound) or family in densities.UNBOUNDED for bound in bounds)
        models = (other.core for other in self.around if self._is_plain_likelihood(other))
        known = [signature(call) for call in models if isinstance(call, s.Call)]
        return bool(cuts and given) and (family, given) in known

    def _judge_parameter_density(self, term: s.Term, core: s.Call) -> Verdict:
        if self._imputes_censored(core):
            return Verdict(
                "doubt",
                "seems to hold censored outcomes as parameters, which belong to no row. If so, write their "
                "_lcdf or _lccdf in its place",
            )
        if self._reads(term) or self._steered(self.around[term]):
            return Verdict("doubt", "has parameters as its variate, but reads single outcomes")
        if name := self.hand_written.foreign_data(core.arguments[0], contrasts=densities.is_density(core)):
            return Verdict("doubt", f"has both parameters and the data {name} in its variate")
        return PRIOR

    def _has_latent_rows(self, value: s.Expression) -> bool:
        return any(self.flow.length_text(name) in self.anchors.sizes for name in self.flow.parameters(value))

    def _judge_stray(self, term: s.Term) -> Verdict:
        """A term that neither reads an outcome nor stands beside one."""
        flow, core = self.flow, term.core
        varies = flow.parameters_named(term)
        calls = [call for call in flow.probabilities(core) if flow.parameters(call)]
        if varies and set(flow.containers(term, steering=True, summaries=True)) & set(self.outcomes):
            return Verdict("doubt", "reads the outcome through a summary, such as a sum over the rows")
        if self._normalises_prior(term, self.around):
            if calls and self._normalises_likelihood(term):
                return Verdict("doubt", "may be the truncation's constant of a prior or of the likelihood")
            return PRIOR
        placed = self.place(term)
        if not varies:
            # A constant changes no interval, but the pointwise log-likelihood needs its own.
            own = placed.role == "likelihood" and self.has_no_density and not flow.probabilities(core)
            return placed if own else PRIOR
        if placed.role == "likelihood":
            if calls or (self.has_no_density and (flow.containers(term) or not self._has_latent_rows(core))):
                return placed
            return Verdict("doubt", "has a part for each row, but reads no outcome")
        if calls and not self.outcomes:
            return Verdict("joint", "models a single value, not rows")
        if calls:
            return Verdict(
                "doubt", "is the probability of a single fixed value, which may be data or a prior"
            )
        loops = loops_in(self.around[term])
        if loops and self._reads(loops[-1]) and loops[-1].variable not in flow.variables(term, steering=True):
            return Verdict("doubt", "is repeated for each group of rows, but reads no outcome")
        doubt = self.hand_written.doubt(term)
        return Verdict("doubt", doubt) if doubt else PRIOR

    def _normalises(self, term: s.Term, stated: Iterable[s.Term]) -> bool:
        """Whether it is the tail probability of a truncated distribution that one of these terms states."""

        def signature(call: s.Call) -> tuple[str, str]:
            return densities.family(call), s.listed(call.arguments[1:])

        known = {signature(other.core) for other in stated if isinstance(other.core, s.Call)}
        tails = self.flow.probabilities(term.core)
        return bool(tails) and all(
            not densities.is_density(call) and signature(call) in known for call in tails
        )

    def _normalises_prior(self, term: s.Term, others: Iterable[s.Term]) -> bool:
        return self._normalises(term, (other for other in others if is_prior_density(self.flow, other.core)))

    def _normalises_likelihood(self, term: s.Term) -> bool:
        return self._normalises(term, filter(self._is_plain_likelihood, self.around))
