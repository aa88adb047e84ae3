"""The parser's tables. They take longer to build than a program does to analyse, so they are kept on disk."""

import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import lark

from sandwich_stan.cache import cache_folder, digest

_OPTIONS = {"parser": "lalr", "start": ["program", "statements"], "propagate_positions": True}


def _tables_file(grammar: str) -> Path:
    """In the build cache, which is the user's own: the file is a pickle, so it is trusted as builds are."""
    return cache_folder() / "grammar" / digest(grammar, _OPTIONS, lark.__version__, sys.version_info[:2])


def _save(parser: lark.Lark, path: Path) -> None:
    """Whole or not at all, since other processes may be reading. lark's own `cache=` writes in place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with draft.open("wb") as file:
            parser.save(file)
        draft.replace(path)


@cache
def stan_parser() -> lark.Lark:
    grammar = Path(__file__).with_name("stan.lark").read_text(encoding="utf-8")
    path = _tables_file(grammar)
    with suppress(Exception), path.open("rb") as file:  # A damaged pickle can raise anything.
        return lark.Lark.load(file)
    parser = lark.Lark(grammar, **_OPTIONS)
    with suppress(OSError):
        _save(parser, path)
    return parser
