"""The Stan code that numbers an outcome's slots, and the functions that shadows use."""

from collections.abc import Sequence

from sandwich_stan.language import syntax as s
from sandwich_stan.language.parser import code, on_line, parse
from sandwich_stan.language.scope import Scope
from sandwich_stan.language.shadows import shadow_name
from sandwich_stan.language.types import Type


def number_slots(scope: Scope, name: str, outcomes: Sequence[str]) -> s.Body:
    """Element k (from 0, last index fastest) of outcome m (from 0) of M has slot 2 + k * M + m."""
    shape, shadow = scope.declared[name].shape, shadow_name(name)
    counters = [f"sandwich_i{axis}" for axis in range(len(shape))]
    loops = "".join(
        f"for ({counter} in 1:{size.above('?')}) " for counter, size in zip(counters, shape, strict=True)
    )
    return code(
        f"array[{s.listed(shape)}] int {shadow};"
        f"{{ int sandwich_next = {2 + outcomes.index(name)};"
        f"{loops} {{ {shadow}[{s.listed(counters)}] = sandwich_next; sandwich_next += {len(outcomes)}; }} }}"
    )


def count_slots(outcomes: Sequence[str]) -> s.Body:
    sizes = s.listed(f"num_elements({shadow_name(name)})" for name in outcomes)
    most = sizes if len(outcomes) == 1 else f"{len(outcomes)} * max({{{sizes}}})"
    return code(f"int sandwich_all_slots = 1 + {most};")


def _definitions(kind: Type) -> dict[str, str]:
    each = "for (i in 1:size(a))"
    later = "sandwich_later" if kind.rank > 1 else "max"
    latest = "sandwich_latest(a[i])" if kind.rank > 1 else "a[i]"
    fill = "sandwich_fill(a[i], b)" if kind.rank > 1 else "b"
    return {
        "latest": f"int sandwich_latest({kind} a) {{ int c = 1; {each} c = max(c, {latest}); return c; }}",
        "later": "".join(
            f"{kind} sandwich_later({kind} a, {other} b) {{"
            f"{_like(kind)} {each} c[i] = {later}(a[i], {part}); return c; }}"
            for other, part in ((kind, "b[i]"), ("int", "b"))
        ),
        "fill": f"{kind} sandwich_fill({kind} a, int b) {{ {_like(kind)} {each} c[i] = {fill}; return c; }}",
    }


def _like(kind: Type) -> str:
    """The declaration of `c`, with the sizes of `a`."""
    sizes = s.listed(
        f"size(a) ? dims(a)[{axis}] : 0" if axis > 1 else "size(a)" for axis in range(1, kind.rank + 1)
    )
    return f"array[{sizes}] int c;"


_OF_MATRICES = {
    "by_row": """array[] int sandwich_by_row(array[,] int a) {
        array[size(a)] int c; for (i in 1:size(a)) c[i] = max(append_array(a[i], {1})); return c; }""",
    "transposed": """array[,] int sandwich_transposed(array[,] int a) {
        array[size(a) ? size(a[1]) : 0, size(a)] int c;
        for (i in 1:size(a)) for (j in 1:size(c)) c[j, i] = a[i, j]; return c; }""",
}


def slot_functions(scope: Scope, sections: tuple[s.Body, ...]) -> s.Body:
    """The definitions of the functions on shadows that these blocks call."""
    called = {
        call.function.removeprefix(s.PREFIX)
        for call in s.find(sections, s.Call)
        if call.function.startswith(s.PREFIX)
    }
    # An expression's rank can pass that of every variable, as a matrix's does that of its rows.
    deepest = max(2, *(sized.type.rank for sized in scope.declared.values()))
    tables = [*(_definitions(Type("int", rank)) for rank in range(1, deepest + 1)), _OF_MATRICES]
    text = "".join(definition for table in tables for name, definition in table.items() if name in called)
    return on_line(parse(f"functions {{ {text} }}")["functions"], 0)
