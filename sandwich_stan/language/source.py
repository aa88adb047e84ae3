"""A program's text with its includes pasted in, and the way back to the user's files and lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lark import Lark

from sandwich_stan.errors import ProgramError

MAX_SOURCE_BYTES = 2_000_000

# Only comments and strings can hide an include, so these tokens are all that the search needs.
_INCLUDE_GRAMMAR = r"""
start: (INCLUDE | OTHER)*
INCLUDE.2: /#include\s+("[^"\n]*"|<[^>\n]*>|\S+)/
OTHER: /\/\/[^\n]*|\/\*(.|\n)*?\*\/|"[^"\n]*"|[^#\/"]+|./
"""


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    origins: tuple[tuple[str, int], ...]  # For each line: its included file ("" for the program) and number.

    def place(self, line: int) -> str:
        """Such as "line 13" or "line 2 of priors.stan"."""
        file, number = self.origins[min(line, len(self.origins)) - 1]
        return f"line {number} of {file}" if file else f"line {number}"

    def cite(self, message: str, lines: Sequence[int] | None = None) -> str:
        """Stan's message, with the user's places. `lines` gives the source line of each derived line."""

        def translate(match: re.Match[str]) -> str:
            line = int(match[1]) if lines is None else lines[min(int(match[1]), len(lines)) - 1]
            return f"{self.name}, {self.place(line)}" if line else f"code derived from {self.name}"

        return re.sub(
            r"'[^'\n]*program\.stan', line (\d+), column \d+(?: to (?:line \d+, )?column \d+)?",
            translate,
            message,
        )


@cache
def _include_lexer() -> Lark:
    return Lark(_INCLUDE_GRAMMAR, parser="lalr", lexer="basic")


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise ProgramError(f"{path} is over the limit of {MAX_SOURCE_BYTES:,} bytes for a Stan program.")
        # Stan's own syntax is ASCII, so a byte that is not UTF-8 can only be in a comment or a string.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as problem:
        raise ProgramError(f"Cannot read the Stan program {path}: {problem.strerror}.") from problem
    if "\0" in text:
        raise ProgramError(f"{path} is not UTF-8 text; it may be UTF-16 or an executable. Save it as UTF-8.")
    return text


def _lines(path: Path, folders: Sequence[Path], chain: tuple[Path, ...]) -> list[tuple[str, tuple[str, int]]]:
    text, label = _read(path), path.name if chain else ""
    tokens = _include_lexer().lex(text) if "#include" in text else ()
    lines: list[tuple[str, tuple[str, int]]] = []
    done, number = 0, 1

    def take(stop: int) -> None:
        lines.extend((line, (label, number + k)) for k, line in enumerate(text[done:stop].split("\n")))

    for token in (token for token in tokens if token.type == "INCLUDE"):
        take(token.start_pos or 0)
        done, number = token.end_pos or 0, token.end_line or 1
        name = token.removeprefix("#include").strip().strip('"<>')
        found = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if found is None:
            raise ProgramError(
                f"{path.name}, line {token.line}, includes {name}, which is not in "
                f"{' or '.join(map(str, folders))}. Give its folder in include_paths=."
            )
        if found.resolve() in (*chain, path.resolve()):
            raise ProgramError(f"{name} includes itself, by way of {path.name}, line {token.line}.")
        lines.extend(_lines(found, folders, (*chain, path.resolve())))
        if sum(len(line) + 1 for line, _ in lines) > MAX_SOURCE_BYTES:
            raise ProgramError(f"{path} with its includes is over the limit of {MAX_SOURCE_BYTES:,} bytes.")
    take(len(text))
    return lines


def read_source(path: Path, include_paths: Sequence[Path] = ()) -> Source:
    lines = _lines(path, [*include_paths, path.parent], ())
    return Source(path.name, "\n".join(line for line, _ in lines), tuple(origin for _, origin in lines))
