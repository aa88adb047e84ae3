"""The parser and the printer, held against Stan's documented precedence and against each other."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandwich_stan.errors import ProgramError
from sandwich_stan.language import syntax as s
from sandwich_stan.language.grammar import stan_parser
from sandwich_stan.language.parser import code
from sandwich_stan.language.source import read_source

OPERATORS = ["||", "&&", "==", "<", "+", "-", "*", "/", "%", ".*", "./", "\\", "%/%", "^", ".^"]


def expression(text):
    return code(f"x = {text};")[0].value


def structure(node):
    fields = [value for value in vars(node).values() if isinstance(value, str | int)]
    return type(node).__name__, fields, [structure(child) for child in s.children(node)]


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("-a ^ b", "-(a ^ b)"),
        ("a ^ b ^ c", "a ^ (b ^ c)"),
        ("a - b - c", "(a - b) - c"),
        ("a / b .* c", "(a / b) .* c"),
        ("a * b \\ c", "a * (b \\ c)"),
        ("a * b'", "a * (b')"),
        ("a ? b : c ? d : e", "a ? b : (c ? d : e)"),
        ("a.1.2[3] /* c */ + 1.e-2", "(((a.1).2)[3]) + (1.e-2)"),
    ],
)
def test_precedence(text, bracketed):
    assert structure(expression(text)) == structure(expression(bracketed))


trees = st.recursive(
    st.sampled_from([s.Name("a"), s.Name("integer"), s.Literal("2"), s.Literal("0.5")]),
    lambda inner: st.one_of(
        st.builds(s.Binary, st.sampled_from(OPERATORS), inner, inner),
        st.builds(s.Unary, st.sampled_from(["-", "!", "'"]), inner),
        st.builds(s.Ternary, inner, inner, inner),
        st.builds(s.Index, inner, st.tuples(st.builds(s.Span, inner, inner), inner)),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(trees)
def test_printing_then_parsing_gives_the_same_tree(tree):
    assert structure(expression(str(tree))) == structure(tree)


def test_includes_keep_their_places_and_are_not_found_in_comments(tmp_path):
    (tmp_path / "part.stan").write_text("real a;\nreal b;")
    (tmp_path / "main.stan").write_text('// #include no.stan\ndata {\n#include "part.stan"\nreal c; }')
    source = read_source(tmp_path / "main.stan")
    places = {line.strip(): source.place(k) for k, line in enumerate(source.text.split("\n"), start=1)}
    assert (places["real b;"], places["real c; }"]) == ("line 2 of part.stan", "line 4")


@pytest.mark.parametrize(
    ("name", "message"), [("main.stan", "includes itself"), ("no.stan", "include_paths")]
)
def test_bad_includes(tmp_path, name, message):
    (tmp_path / "main.stan").write_text(f"#include {name}\n")
    with pytest.raises(ProgramError, match=message):
        read_source(tmp_path / "main.stan")


def test_the_parsers_tables_are_reused_and_rebuilt_if_damaged(tmp_path, monkeypatch):
    def tree():
        parsed = stan_parser.__wrapped__().parse("\nx = a + 1;", start="statements")
        return parsed, parsed.children[0].meta.line

    monkeypatch.setenv("SANDWICH_STAN_CACHE", str(tmp_path))
    built = tree()
    (kept,) = (tmp_path / "grammar").iterdir()
    written = kept.stat()
    assert (tree(), kept.stat().st_ino) == (built, written.st_ino)
    kept.write_bytes(kept.read_bytes()[:100])
    assert tree() == built
    assert kept.stat().st_size > 100
    monkeypatch.setenv("SANDWICH_STAN_CACHE", str(kept))  # No folder can be made there.
    assert tree() == built
