"""Refuses code that adds to the target where its terms cannot be seen."""

from collections.abc import Collection

from sandwich_stan.errors import ProgramError
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.inlining import obstacle
from sandwich_stan.language.source import Source


def _own_calls(statement: s.Statement) -> list[s.Call]:
    """The calls in a statement, without those of the statements inside it."""
    parts = (part for part in s.children(statement) if not isinstance(part, s.Statement))
    return [call for part in parts for call in s.find(part, s.Call)]


def refuse_data_terms(source: Source, flow: Flow, outcomes: Collection[str], transformed: s.Body) -> None:
    """For a transformed parameters block that stays in place, all of whose terms count as prior."""
    for statement, _ in s.nested(transformed):
        calls = [call for call in _own_calls(statement) if call.function.endswith("_lp")]
        reads_rows = isinstance(statement, s.Increment) and flow.reads(statement, outcomes)
        if reads_rows or any(map(flow.containers, calls)):
            raise ProgramError(
                f"{source.name}, {source.place(statement.line)}, adds terms that read data to the target "
                "inside transformed parameters, where they cannot be told from the prior. Move them to the "
                "model block."
            )


def refuse_hidden_terms(source: Source, flow: Flow, model: s.Body) -> None:
    """For a model block into which every `_lp` function has been pasted that can be."""
    for statement, _ in s.nested(model):
        for call in _own_calls(statement):
            if call.function != "target" and not call.function.endswith("_lp"):
                continue
            where = f"{source.name}, {source.place(statement.line)},"
            if reason := obstacle(flow.scope, call):
                raise ProgramError(f"{where} hides part of the target in {reason}.")
            raise ProgramError(
                f"{where} calls {call.function}() in a way that hides its part of the target. Write the "
                "terms as `~` or `target +=` statements, or give the call a statement of its own."
            )
