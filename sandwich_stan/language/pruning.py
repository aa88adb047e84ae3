"""Drops the statements that a result does not need."""

from collections.abc import Iterable

from sandwich_stan.language import syntax as s


def _kept(body: s.Body, needed: set[str], checks: bool) -> s.Body:
    result = []
    for statement in body:
        if isinstance(statement, s.Declare | s.Assign):
            keep = not needed.isdisjoint(s.written(statement))
        elif isinstance(statement, s.If | s.For | s.While | s.Block):
            statement = s.with_bodies(statement, lambda inner: _kept(inner, needed, checks))
            inside = [item for item, _ in s.nested((statement,))][1:]
            if isinstance(statement, s.For | s.While):  # A loop that only breaks does nothing.
                inside = [item for item in inside if not isinstance(item, s.Verbatim | s.If | s.Block)]
            keep = bool(inside)
        else:
            keep = checks or not isinstance(statement, s.Invoke)
        if keep:
            result.append(statement)
    return tuple(result)


def prune(body: s.Body, results: Iterable[str] = (), *, checks: bool = False) -> s.Body:
    """What the target and the variables `results` need. With `checks`, also what may `reject`."""
    needed = set(results)
    while True:
        kept = _kept(body, needed, checks)
        if s.names_in(kept) <= needed:
            return kept
        needed |= s.names_in(kept)
