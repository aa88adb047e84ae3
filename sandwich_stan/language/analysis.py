"""Splits a program's target into terms, and gives each its role and its rows."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from sandwich_stan.errors import OptionError
from sandwich_stan.language import blocks, effects, respelling, summands
from sandwich_stan.language import syntax as s
from sandwich_stan.language.classify import PRIOR, Classifier, Verdict
from sandwich_stan.language.elements import Elements, with_rows
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.groups import gather_groups
from sandwich_stan.language.inlining import MAX_CALL_DEPTH
from sandwich_stan.language.joint import refusal
from sandwich_stan.language.outcomes import Outcome, censored_rows, find_outcomes, is_prior_density
from sandwich_stan.language.parser import Program
from sandwich_stan.language.scope import Scope
from sandwich_stan.language.shadows import Shadow, Tracer
from sandwich_stan.language.source import Source
from sandwich_stan.language.spatial import Lag, SpatialLags
from sandwich_stan.language.types import Builtins


class Analysis:
    """`lines`, where given, are the user's lines that count as likelihood.

    The code is held in three parts: `data` is the transformed data block; `kept` is a transformed parameters
    block that cannot be `moved`; and `model` is the model block, as terms, after one that can.
    """

    def __init__(
        self,
        source: Source,
        program: Program,
        builtins: Builtins,
        shapes: Mapping[str, tuple[int, ...]],
        lines: Collection[int] | None,
    ) -> None:
        self.source, self.program, self.shapes, self.lines = source, program, shapes, lines
        self.scope = scope = Scope(program, builtins)
        transformed = program["transformed parameters"]
        self.moved = blocks.can_move(scope, transformed)
        data = scope.localise(program["transformed data"], top=True)
        # A block that stays in place is still read, for what flows through it, but adds no terms.
        opening = blocks.as_locals(scope, transformed) if self.moved else blocks.without_effects(transformed)
        opening, own = scope.localise(opening, top=True), scope.localise(program["model"])
        self.variables = opening + own
        aliases, (data, opening, own) = respelling.name_tuple_members(scope, (data, opening, own))
        self.data = aliases + data
        self.kept, self.model = ((), opening + own) if self.moved else (opening, own)
        self.sources: set[str] = set()
        self.rearranged: set[str] = set()
        self.outcomes: dict[str, Outcome] = {}
        self._find_sources()
        self._expose_terms()
        self._complete_outcomes()
        if not self.moved:
            effects.refuse_data_terms(source, self.flow, self.outcomes, transformed)
        effects.refuse_hidden_terms(source, self.flow, self.model)
        self._place_terms()
        self.lags = self._spatial_lags()

    def _refresh(self) -> None:
        self.flow = Flow(self.scope, self.data + self.kept + self.model, self.sources)

    def _length(self, name: str) -> float:
        """The longest side of a data container; infinity for one that transformed data sizes."""
        if name in self.shapes:
            return max(self.shapes[name], default=0)
        text = self.flow.length_text(name)
        twins = (
            self.shapes[other][0]
            for other, sized in self.scope.declared.items()
            if self.shapes.get(other) and sized.shape and self.flow.size_text(sized.shape[0]) == text
        )
        return next(twins, 0 if self.scope.block[name] == "data" else math.inf)

    def _find_sources(self) -> None:
        """Transformed data that are random, or made from no data, count as data."""
        self._refresh()
        for name, block in self.scope.block.items():
            if block == "transformed data" and self.scope.declared_rank(name):
                nodes = self.flow.reach(s.Name(name), summaries=True)
                random = any(isinstance(node, s.Call) and node.function.endswith("_rng") for node in nodes)
                if random or not self.flow.containers(s.Name(name), steering=True):
                    self.sources.add(name)

    def _chosen_terms(self) -> dict[s.Term, s.Body]:
        """Those that may be likelihood, with the statements around them."""
        terms = ((item, around) for item, around in s.nested(self.model) if isinstance(item, s.Term))
        return {term: around for term, around in terms if self._is_chosen(term) is not False}

    def _expose_terms(self) -> None:
        """Splits sums and pastes functions in until the outcomes are settled."""
        for _ in range(MAX_CALL_DEPTH):
            self._refresh()
            self.model = summands.as_terms(self.flow, self.model)
            self._refresh()
            terms = self._chosen_terms()
            self.outcomes = find_outcomes(self.flow, terms, self._length, chosen=self.lines is not None)
            data, model = (
                summands.paste_calls(self.flow, body, lambda value: self.flow.reads(value, self.outcomes))
                for body in (self.data, self.model)
            )
            self.data, self.model = data or self.data, model or self.model
            if data is None and model is None and not self._respell() and not self._cut_off_rearranged():
                break

    def _respell(self) -> bool:
        """Whether there were stacked samples to name, or sums over the outcome to open."""
        terms = self._chosen_terms()
        stacks, changed = respelling.name_stacks(self.flow, terms)
        changed = changed or respelling.open_sums(self.flow, terms, self.outcomes)
        self.sources.update(stacks)
        self.data += tuple(item for declarations in stacks.values() for item in declarations)
        self.model = s.expand(self.model, changed.get)
        return bool(changed)

    def _complete_outcomes(self) -> None:
        """Adds those that stand for censored rows, and gives each its size."""
        for outcome, size in censored_rows(self.flow, self._chosen_terms(), self.outcomes):
            sized = s.Sized("int", array=(size,))
            name = self.scope.fresh(outcome.name, sized)
            self.scope.block[name], self.outcomes[name] = "transformed data", replace(outcome, name=name)
            self.data += (s.Declare(sized, name),)
            self.sources.add(name)
        self._refresh()
        self.outcomes = {
            name: replace(outcome, size=self.flow.length_text(name), rearranged=name in self.rearranged)
            for name, outcome in self.outcomes.items()
        }

    def _cut_off_rearranged(self) -> bool:
        """Makes an outcome of its own of transformed data whose rows cannot be followed back."""
        tracer = Tracer(self.flow, self.outcomes)
        tracer.annotate(self.data)
        summarised = {
            name
            for name in self.flow.values
            if name not in tracer.traced
            and any(
                self.flow.is_summary(node) and isinstance(node, s.Name) and node.name in self.flow.set_in_loop
                for node in self.flow.reach(s.Name(name))
            )
        }
        lost = {
            name
            for name in tracer.pooled | summarised
            if self.scope.block.get(name) == "transformed data" and self.scope.declared_rank(name)
        } - self.sources
        self.sources |= lost
        self.rearranged |= lost
        return bool(lost)

    def _user_lines(self, term: s.Term) -> set[int]:
        origins = (self.source.origins[line - 1] for line in (term.line, *term.via) if line)
        return {number for file, number in origins if not file}

    def _is_chosen(self, term: s.Term) -> bool | None:
        """Whether the user's lines name this term; None where the user named none."""
        return None if self.lines is None else not self._user_lines(term).isdisjoint(self.lines)

    def _place_terms(self) -> None:
        self.around = {item: around for item, around in s.nested(self.model) if isinstance(item, s.Term)}
        classifier = Classifier(self.flow, self.outcomes, self.around)
        known = {number for term in self.around for number in self._user_lines(term)}
        if unknown := set(self.lines or ()) - known:
            raise OptionError(
                f"likelihood names line {min(unknown)}, but no statement that adds to the target starts "
                f"there. In {self.source.name} those start on lines {s.listed(sorted(known)) or 'none'}."
            )
        self.verdicts = {term: self._judge(classifier, term) for term in self.around}
        self.tracer = Tracer(self.flow, self.outcomes)
        self.elements: dict[s.Term, Elements] = {}
        body = self.kept + self.model

        def place(term: s.Term, steering: Shadow | None) -> s.Body:
            if self.verdicts[term].role == "likelihood":
                self.elements[term] = with_rows(self.tracer, term, self.verdicts[term], steering)
                if refused := refusal(self.tracer, term, self.elements[term].slots, self.around[term], body):
                    self.verdicts[term] = refused
            return (term,)

        self.traced_data = self.tracer.annotate(self.data)
        self.traced_model = self.tracer.annotate(body, place)
        for term in gather_groups(self.tracer, self.elements, self.around):
            if self.verdicts[term].role == "likelihood":
                self.verdicts[term] = Verdict("joint", "is one term for a group of rows with other terms too")

    def _judge(self, classifier: Classifier, term: s.Term) -> Verdict:
        chosen = self._is_chosen(term)
        if chosen is None:
            return classifier.judge(term)
        if not chosen:
            return PRIOR

        def is_plain_prior(other: s.Term) -> bool:
            return is_prior_density(self.flow, other.core) and not self.flow.reads(other, self.outcomes)

        # A named line may sum prior and likelihood. Its densities of parameters alone stay prior.
        named = self._user_lines(term).intersection(self.lines or ())
        beside = (other for other in self.around if self._user_lines(other) & named)
        if is_plain_prior(term) and not all(map(is_plain_prior, beside)):
            return PRIOR
        return classifier.place(term)

    def _spatial_lags(self) -> dict[s.Term, Lag | None]:
        # Transformed data that mix rows count as given elsewhere. Here they are followed back.
        followed = Flow(self.scope, self.flow.body, self.sources.intersection(self.outcomes))
        lags = SpatialLags(followed, self.outcomes)
        return {term: lags.read_by(term) for term in self.verdicts if self.verdicts[term].role != "prior"}
