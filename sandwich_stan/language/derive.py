"""Writes the derived program. Its data choose what it computes; `docs/internals.md` describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

from sandwich_stan.language import blocks, densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.analysis import Analysis
from sandwich_stan.language.elements import Elements, scalar_value, without_rows
from sandwich_stan.language.parser import code
from sandwich_stan.language.pointwise import Pointwise
from sandwich_stan.language.printing import printed
from sandwich_stan.language.pruning import prune
from sandwich_stan.language.slots import count_slots, number_slots, slot_functions


class Task(IntEnum):
    """What the generated quantities compute."""

    NOTHING = 0
    TRANSFORMED = 1
    GENERATED = 2
    AUDIT = 3
    TERMS = 4
    REPLICATES = 5
    GROUP_TERMS = 6


def output_name(name: str) -> str:
    return f"{s.PREFIX}out_{name}"


def _note(text: str) -> s.Body:
    return (s.Verbatim(f"// {text}"),)


def _when(condition: str, body: s.Body, otherwise: s.Body = ()) -> s.Body:
    (branch,) = code(f"if ({condition}) {{ }}")
    assert isinstance(branch, s.If)
    return (replace(branch, body=body, otherwise=otherwise),) if body or otherwise else ()


def _record(term: s.Term, text: str, *values: s.Expression) -> s.Body:
    """Statements from `text`, with `values` in place of VALUE1, VALUE2 and so on."""
    return s.substitute(
        code(text, term.line), {f"VALUE{k}": value for k, value in enumerate(values, start=1)}
    )


class _Writer:
    def __init__(self, analysis: Analysis, pointwise: Pointwise, tying: Sequence[s.Term]) -> None:
        self.analysis, self.program, self.pointwise, self.tying = analysis, analysis.program, pointwise, tying
        self.numbers = {term: number for number, term in enumerate(analysis.verdicts, start=1)}

    def _copy(
        self, body: s.Body, change: Callable[[s.Term], s.Body], *results: str, checks: bool = False
    ) -> s.Body:
        """The part of `body` that `results` need, once `change` has replaced each term."""
        visible = () if self.analysis.moved else self.program["transformed parameters"]
        kept = {item.name for item in visible if isinstance(item, s.Declare)}

        def replace_term(item: s.Statement) -> s.Body | None:
            return change(item) if isinstance(item, s.Term) else () if kept & set(s.written(item)) else None

        return prune(s.expand(body, replace_term), [s.PREFIX + name for name in results], checks=checks)

    def _by_row(self, text: str, *results: str) -> s.Body:
        def change(term: s.Term) -> s.Body:
            elements = self.pointwise.elements.get(term)
            if elements is None:
                return ()

            def emit(slot: s.Expression, one: s.Term) -> s.Body:
                return _record(one, f"{{ {text} }}", slot, scalar_value(one))

            return elements.statements(emit)

        return self._copy(self.pointwise.body, change, *results, checks=True)

    def _part(self, likelihood: bool) -> s.Body:
        def change(term: s.Term) -> s.Body:
            if term in self.pointwise.switches:
                switch = f"sandwich_is_likelihood[{self.pointwise.switches.index(term) + 1}]"
                return _when(switch if likelihood else f"!{switch}", (term,))
            return (term,) if (self.analysis.verdicts[term].role != "prior") == likelihood else ()

        return self._copy(self.analysis.model, change, checks=likelihood)

    def data(self) -> s.Body:
        return (
            *self.program["data"],
            *_note("1 runs the user's own model block. 0 runs prior and likelihood apart, as set below."),
            *code("int sandwich_original; int sandwich_prior; real sandwich_power;"),
            *code(f"array[{len(self.pointwise.switches)}] int sandwich_is_likelihood;"),
            *_note("Each element of an outcome has a slot. These give each slot's weight and its row, or 0."),
            *code("int sandwich_weighted; vector[sandwich_weighted] sandwich_weight;"),
            *code("int sandwich_mapped; array[sandwich_mapped] int sandwich_row;"),
            *_note(
                f"What generated quantities compute: {s.listed(f'{t.value} {t.name.lower()}' for t in Task)}."
            ),
            *code("int sandwich_task; int sandwich_size;"),
        )

    def transformed_data(self) -> s.Body:
        scope, outcomes = self.analysis.scope, list(self.pointwise.outcomes)
        slots = {name: number_slots(scope, name, outcomes) for name in outcomes}
        first = [item for name in outcomes if scope.block.get(name) == "data" for item in slots.pop(name)]
        body: list[s.Statement] = []
        for statement in self.pointwise.data:
            body += (statement, *(slots.pop(statement.name, ()) if isinstance(statement, s.Declare) else ()))
        return (*first, *body, *(item for rest in slots.values() for item in rest), *count_slots(outcomes))

    def _transformed_locals(self) -> s.Body:
        return (
            blocks.as_locals(self.analysis.scope, self.program["transformed parameters"])
            if self.analysis.moved
            else ()
        )

    def model(self) -> s.Body:
        original = blocks.jacobian_to_target(self._transformed_locals()) + self.program["model"]
        weighted = self._by_row(
            "int sandwich_slot = VALUE1;"
            "if (sandwich_weight[sandwich_slot] != 0) target += sandwich_weight[sandwich_slot] * VALUE2;"
        )
        tempered = (
            *code("real sandwich_before = target();"),
            *self._part(likelihood=True),
            *code("if (sandwich_power != 1) target += (sandwich_power - 1) * (target() - sandwich_before);"),
        )
        apart = (
            *_when(
                "sandwich_prior",
                (*_note("The prior."), *self._part(likelihood=False)),
                code("target += -target();"),
            ),
            *_when(
                "sandwich_weighted",
                (*_note("The likelihood, with a weight for each row."), *weighted),
                _when("sandwich_power != 0", (*_note("The likelihood, raised to a power."), *tempered)),
            ),
        )
        return _when("sandwich_original", (*_note("The user's model."), *original), apart)

    def _user_outputs(self) -> tuple[s.Body, s.Body]:
        """The user's variables, sized to nothing unless asked for, and the code that fills them."""
        declarations: list[s.Statement] = []

        def guarded(task: Task, body: s.Body, inner: s.Body = ()) -> s.Body:
            wanted = f"sandwich_task == {task}" + (
                f" || sandwich_task == {Task.GENERATED}" * (task != Task.GENERATED)
            )
            copies: list[s.Statement] = []
            for item in (item for item in body if isinstance(item, s.Declare)):
                (declaration,) = code(f"array[{wanted}] real {output_name(item.name)};", item.line)
                assert isinstance(declaration, s.Declare)
                sized = replace(item.sized, array=declaration.sized.array + item.sized.array)
                declarations.append(replace(declaration, sized=sized))
                copies += code(f"{output_name(item.name)}[1] = {item.name};", item.line)
            return _when(wanted, (*body, *copies, *inner))

        generated = guarded(
            Task.GENERATED, blocks.as_locals(self.analysis.scope, self.program["generated quantities"])
        )
        body = guarded(Task.TRANSFORMED, blocks.without_effects(self._transformed_locals()), generated)
        return tuple(declarations), body

    def _audit(self) -> s.Body:
        """Marks each slot that has a term, and counts how many scalar terms each statement adds."""

        def counter(term: s.Term, elements: Mapping[s.Term, Elements], marks: bool) -> s.Body:
            number = self.numbers.get(term, len(self.numbers) + 1)
            text = f"sandwich_executed[{number}] += 1;" + f" sandwich_touched[VALUE1] = {number};" * marks
            if term not in elements:
                return code(text.partition(";")[0] + ";", term.line)
            return elements[term].statements(lambda slot, one: _record(one, text, slot))

        def both_ways(item: s.Statement) -> s.Body | None:
            # Which way a branch on parameters goes at one point says nothing of the rows.
            if isinstance(item, s.If) and self.analysis.flow.parameters(item.condition):
                ways = (
                    s.expand(way, lambda inner: () if isinstance(inner, s.Verbatim) else both_ways(inner))
                    for way in (item.body, item.otherwise)
                )
                return tuple(map(s.Block, ways))
            return None

        groups = {term: without_rows(self.analysis.scope, term) for term in self.tying}
        rows = self.pointwise.elements
        parts = (
            self._copy(
                s.expand(self.pointwise.body, both_ways),
                lambda t: counter(t, rows, True) if t in rows else (),
                "executed",
                "touched",
            ),
            self._copy(
                s.expand(self.analysis.kept + self.analysis.model, both_ways),
                lambda t: () if t in rows else counter(t, groups, False),
                "executed",
            ),
        )
        start = code(
            "sandwich_touched = rep_array(0, sandwich_all_slots);"
            f"sandwich_executed = rep_array(0, {len(self.numbers) + 1});"
        )
        return (*start, *map(s.Block, parts))

    def _in_sequence(self, body: s.Body, record: Callable[[s.Term], s.Body]) -> s.Body:
        copy = self._copy(body, record, "values")
        return (*code("int sandwich_next = 1;"), *copy) if copy else ()

    def _replicate(self, term: s.Term) -> s.Body:
        def emit(slot: s.Expression, one: s.Term) -> s.Body:
            assert isinstance(one.core, s.Call)
            text = "sandwich_values[sandwich_next:sandwich_next + 2] = [VALUE1, VALUE2, VALUE3]';"
            text += "sandwich_next += 3;"
            return _record(one, text, slot, one.core.arguments[0], densities.replicate(one.core))

        return self.pointwise.elements[term].statements(emit) if term in self.pointwise.replicable else ()

    def _group_term(self, term: s.Term) -> s.Body:
        text = "sandwich_values[sandwich_next] = VALUE1; sandwich_next += 1;"
        if term not in self.tying:
            return ()
        return without_rows(self.analysis.scope, term).statements(
            lambda _, one: _record(one, text, scalar_value(one))
        )

    def generated_quantities(self) -> s.Body:
        declarations, users = self._user_outputs()
        terms = self._by_row(
            "int sandwich_place = sandwich_row[VALUE1];"
            "if (sandwich_place) sandwich_values[sandwich_place] += VALUE2;",
            "values",
        )
        tasks = {
            Task.AUDIT: self._audit(),
            Task.TERMS: (*_note("The log-likelihood of each row, constants included."), *terms),
            Task.REPLICATES: self._in_sequence(self.pointwise.body, self._replicate),
            Task.GROUP_TERMS: self._in_sequence(self.analysis.kept + self.analysis.model, self._group_term),
        }
        audit = f"sandwich_task == {Task.AUDIT}"
        own = code(
            "vector[sandwich_size] sandwich_values = zeros_vector(sandwich_size);"
            f"array[{audit} ? sandwich_all_slots : 0] int sandwich_touched;"
            f"array[{audit} ? {len(self.numbers) + 1} : 0] int sandwich_executed;"
        )
        sides = [
            side for name in self.pointwise.outcomes for side in self.analysis.scope.declared[name].shape
        ]
        shapes = code(
            f"array[{audit} ? {len(sides)} : 0] int sandwich_shapes;"
            f"if ({audit}) sandwich_shapes = {{{s.listed(sides)}}};"
        )
        chosen = (item for task, body in tasks.items() for item in _when(f"sandwich_task == {task}", body))
        return (*declarations, *own, *shapes, *users, *densities.with_constants(tuple(chosen)))


def derive(analysis: Analysis, pointwise: Pointwise, tying: Sequence[s.Term]) -> tuple[str, tuple[int, ...]]:
    """The program's text, and the source line of each of its lines (0 for added code)."""
    writer, program = _Writer(analysis, pointwise, tying), analysis.program
    sections = {
        "data": writer.data(),
        "transformed data": writer.transformed_data(),
        "parameters": program["parameters"],
        "transformed parameters": () if analysis.moved else program["transformed parameters"],
        "model": writer.model(),
        "generated quantities": writer.generated_quantities(),
    }
    functions = program["functions"] + slot_functions(analysis.scope, tuple(sections.values()))
    lines = [("// Derived by sandwich_stan. Every name that it adds starts with sandwich_.", 0)]
    for name, body in {"functions": functions, **sections}.items():
        if body:
            lines += [(f"{name} {{", 0), *printed(body), ("}", 0)]
    return "".join(text + "\n" for text, _ in lines), tuple(line for _, line in lines)
