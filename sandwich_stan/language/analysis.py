"""Splits a program's target into terms, and gives each its role and its rows."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.language import blocks, summands
from sandwich_stan.language import syntax as s
from sandwich_stan.language.classify import PRIOR, Classifier, Verdict
from sandwich_stan.language.elements import Elements, with_rows
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.groups import gather_groups
from sandwich_stan.language.inlining import MAX_CALL_DEPTH, obstacle
from sandwich_stan.language.joint import refusal
from sandwich_stan.language.outcomes import Outcome, censored_rows, find_outcomes, is_prior_density
from sandwich_stan.language.parser import Program
from sandwich_stan.language.scope import Scope
from sandwich_stan.language.shadows import Shadow, Tracer
from sandwich_stan.language.source import Source
from sandwich_stan.language.spatial import SpatialLags
from sandwich_stan.language.types import Builtins


class Analysis:
    """`lines`, where given, are the user's lines that count as likelihood."""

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
        self.data = scope.localise(program["transformed data"], top=True)
        # A block that stays in place is still read, for what flows through it, but adds no terms.
        opening = blocks.as_locals(scope, transformed) if self.moved else blocks.without_effects(transformed)
        opening = scope.localise(opening, top=True)
        self.variables = opening + scope.localise(program["model"])
        self.kept, self.model = (
            ((), self.variables) if self.moved else (opening, self.variables[len(opening) :])
        )
        self.sources: set[str] = set()
        self.rearranged: set[str] = set()
        self.outcomes: dict[str, Outcome] = {}
        self._name_tuple_members()
        self._expose_terms()
        self._refuse_hidden_effects()
        self._place_terms()
        # Transformed data that mix rows count as given elsewhere. Here they are followed back.
        followed = Flow(scope, self.flow.body, self.sources - (self.rearranged - self.outcomes.keys()))
        lags = SpatialLags(followed, self.outcomes)
        self.lags = {
            term: lags.read_by(term) for term, verdict in self.verdicts.items() if verdict.role != "prior"
        }

    def _refresh(self) -> None:
        self.flow = Flow(self.scope, self.data + self.kept + self.model, self.sources)

    def length(self, name: str) -> float:
        """The longest side of a data container; infinity for one that transformed data sizes."""
        if name in self.shapes:
            return max(self.shapes[name], default=0)
        text = self.flow.size_text(self.scope.declared[name].shape[0])
        twins = (
            self.shapes[other][0]
            for other, sized in self.scope.declared.items()
            if self.shapes.get(other) and sized.shape and self.flow.size_text(sized.shape[0]) == text
        )
        return next(twins, 0 if self.scope.block[name] == "data" else math.inf)

    def _name_tuple_members(self) -> None:
        """Gives each container in a data tuple a variable of its own, which can then be an outcome."""
        aliases: dict[str, s.Declare] = {}

        def alias(node: s.Node) -> s.Node:
            if not isinstance(node, s.Member) or self.scope.block.get(str(node.base)) != "data":
                return node
            name = f"{s.PREFIX}member_{node.base}_{node.position}"
            sized = self.scope.declared[str(node.base)].members[node.position - 1].local()
            aliases[name] = s.Declare(sized, name, node)
            self.scope.declared[name], self.scope.block[name] = sized, "transformed data"
            return s.Name(name)

        self.data, self.kept, self.model = s.rewrite((self.data, self.kept, self.model), alias)
        self.data = (*aliases.values(), *self.data)

    def _expose_terms(self) -> None:
        self._refresh()
        for name, block in self.scope.block.items():
            if block == "transformed data" and self.scope.declared[name].type.rank:
                nodes = self.flow.reach(s.Name(name), summaries=True)
                random = any(isinstance(node, s.Call) and node.function.endswith("_rng") for node in nodes)
                if random or not self.flow.containers(s.Name(name), steering=True):
                    self.sources.add(name)  # Made from no data, so it is data.
        for _ in range(MAX_CALL_DEPTH):
            self._refresh()
            self.model = summands.as_terms(self.flow, self.model)
            self._refresh()
            terms = {
                item: around
                for item, around in s.nested(self.model)
                if isinstance(item, s.Term) and self.is_chosen(item) is not False
            }
            self.outcomes = find_outcomes(self.flow, terms, self.length, chosen=self.lines is not None)
            data, model = (
                summands.paste_calls(self.flow, body, lambda value: self.flow.reads(value, self.outcomes))
                for body in (self.data, self.model)
            )
            self.data, self.model = data or self.data, model or self.model
            if data is None and model is None and not self._cut_off_rearranged():
                break
        for outcome, size in censored_rows(self.flow, terms, self.outcomes):
            sized = s.Sized("int", array=(size,))
            name = self.scope.fresh(outcome.name, sized)
            self.scope.block[name], self.outcomes[name] = "transformed data", replace(outcome, name=name)
            self.data += (s.Declare(sized, name),)
            self.sources.add(name)
        self._refresh()
        self.outcomes = {
            name: replace(
                outcome,
                size=self.flow.size_text(self.scope.declared[name].shape[0]),
                rearranged=name in self.rearranged,
            )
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
            if self.scope.block.get(name) == "transformed data" and self.scope.declared[name].type.rank
        } - self.sources
        self.sources |= lost
        self.rearranged |= lost
        return bool(lost)

    def _refuse_hidden_effects(self) -> None:
        unread = [] if self.moved else [item for item, _ in s.nested(self.program["transformed parameters"])]
        for statement in unread:
            calls = [call for call in _own_calls(statement) if call.function.endswith("_lp")]
            reads_rows = isinstance(statement, s.Increment) and self.flow.reads(statement, self.outcomes)
            if reads_rows or any(map(self.flow.containers, calls)):
                raise ProgramError(
                    f"{self.source.name}, {self.source.place(statement.line)}, adds terms that read data to "
                    "the target inside transformed parameters, where they cannot be told from the prior. "
                    "Move them to the model block."
                )
        for statement, _ in s.nested(self.model):
            for call in _own_calls(statement):
                if call.function.endswith("_lp") and (reason := obstacle(self.scope, call)):
                    raise ProgramError(
                        f"{self.source.name}, {self.source.place(statement.line)}, hides part of the target "
                        f"in {reason}."
                    )
                if call.function == "target" or call.function.endswith("_lp"):
                    raise ProgramError(
                        f"{self.source.name}, {self.source.place(statement.line)}, calls {call.function}() "
                        "in a way that hides its part of the target. Write the terms as `~` or `target +=` "
                        "statements, or give the call a statement of its own."
                    )

    def user_lines(self, term: s.Term) -> set[int]:
        origins = (self.source.origins[line - 1] for line in (term.line, *term.via) if line)
        return {number for file, number in origins if not file}

    def is_chosen(self, term: s.Term) -> bool | None:
        """Whether the user's lines name this term; None where the user named none."""
        return None if self.lines is None else not self.user_lines(term).isdisjoint(self.lines)

    def _place_terms(self) -> None:
        self.around = {item: around for item, around in s.nested(self.model) if isinstance(item, s.Term)}
        terms, classifier = list(self.around), Classifier(self.flow, self.outcomes, self.around)
        known = {number for term in terms for number in self.user_lines(term)}
        if unknown := set(self.lines or ()) - known:
            raise OptionError(
                f"likelihood names line {min(unknown)}, but no statement that adds to the target starts "
                f"there. In {self.source.name} those start on lines {s.listed(sorted(known)) or 'none'}."
            )
        self.verdicts = {term: self._judge(classifier, term, terms) for term in terms}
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

    def _judge(self, classifier: Classifier, term: s.Term, terms: list[s.Term]) -> Verdict:
        chosen = self.is_chosen(term)
        if chosen is None:
            return classifier.judge(term)
        if not chosen:
            return PRIOR

        def is_plain_prior(other: s.Term) -> bool:
            return is_prior_density(self.flow, other.core) and not self.flow.reads(other, self.outcomes)

        # A named line may sum prior and likelihood. Its densities of parameters alone stay prior.
        beside = (
            other for other in terms if self.user_lines(other) & self.user_lines(term) & set(self.lines or ())
        )
        if is_plain_prior(term) and not all(map(is_plain_prior, beside)):
            return PRIOR
        return classifier.place(term)


def _own_calls(statement: s.Statement) -> list[s.Call]:
    """The calls in a statement, without those of the statements inside it."""
    parts = (part for part in s.children(statement) if not isinstance(part, s.Statement))
    return [call for part in parts for call in s.find(part, s.Call)]
