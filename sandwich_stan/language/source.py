"""A program's text with its includes pasted in, and the way back to the user's files and lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sandwich_stan.errors import ProgramError

MAX_SOURCE_BYTES = 2_000_000

# Comments and strings are matched too, since they can hide an include.
_INCLUDES = re.compile(r'#include\s+("[^"\n]*"|<[^>\n]*>|\S+)|//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)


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
    lines: list[tuple[str, tuple[str, int]]] = []
    done, number = 0, 1

    def take(stop: int) -> None:
        lines.extend((line, (label, number + k)) for k, line in enumerate(text[done:stop].split("\n")))

    for include in (match for match in _INCLUDES.finditer(text) if match[1]):
        take(include.start())
        name, line = include[1].strip('"<>'), 1 + text.count("\n", 0, include.start())
        done, number = include.end(), line + include[0].count("\n")
        found = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if found is None:
            raise ProgramError(
                f"{path.name}, line {line}, includes {name}, which is not in "
                f"{' or '.join(map(str, folders))}. Give its folder in include_paths=."
            )
        if found.resolve() in (*chain, path.resolve()):
            raise ProgramError(f"{name} includes itself, by way of {path.name}, line {line}.")
        lines.extend(_lines(found, folders, (*chain, path.resolve())))
        if sum(len(pasted) + 1 for pasted, _ in lines) > MAX_SOURCE_BYTES:
            raise ProgramError(f"{path} with its includes is over the limit of {MAX_SOURCE_BYTES:,} bytes.")
    take(len(text))
    return lines


def read_source(path: Path, include_paths: Sequence[Path] = ()) -> Source:
    lines = _lines(path, [*include_paths, path.parent], ())
    return Source(path.name, "\n".join(line for line, _ in lines), tuple(origin for _, origin in lines))
