"""Read R's dump format, as `dump`, `rstan::stan_rdump` and CmdStan know it. No R code is run."""

import math
import re
from typing import Any, NoReturn

import numpy as np

from sandwich_stan.errors import DataError

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_BLANK = re.compile(r"(?:[\s;]+|#.*)*")
_TOKEN = re.compile(
    rf"""(?P<number>{_NUMBER})L? | (?P<word>[-+]?(?:[^\W\d]|\.)[\w.]*)
    | (?P<quote>["'`])(?P<text>(?:\\.|[^\\])*?)(?P=quote) | (?P<mark><-|[=(),:]) | (?P<end>\Z)""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_NUMBERS = re.compile(rf"(?:\s*{_NUMBER}L?\s*,)*+\s*{_NUMBER}L?\s*\)")
_CONSTANTS = {"true": 1, "false": 0, "inf": math.inf, "infinity": math.inf, "nan": math.nan}
_CONSTANTS |= dict.fromkeys(["na", "na_integer_", "na_real_", "na_character_"], math.nan)
_ZEROS = {"integer": int, "double": float, "numeric": float}
_CASTS: dict[str, Any] = {"as.integer": np.trunc, "as.double": np.asarray, "as.numeric": np.asarray}


def parse(text: str, name: str, most_values: int) -> list[tuple[str, Any]]:
    """The assignments in `text`, in order. Messages call the file `name`."""
    return _Parser(text, name, most_values).assignments()


class _Parser:
    def __init__(self, text: str, name: str, most_values: int) -> None:
        self.text, self.name, self.room = text, name, most_values
        self.start = self.stop = 0
        self.advance()

    def advance(self) -> None:
        blank = _BLANK.match(self.text, self.stop)
        self.start = blank.end() if blank else self.stop
        found = _TOKEN.match(self.text, self.start)
        if found is None:
            self.refuse("a name, a number or a vector")
        self.kind, self.stop = found.lastgroup, found.end()
        self.token = found[self.kind or 0]

    def refuse(self, expected: str) -> NoReturn:
        line = self.text.count("\n", 0, self.start) + 1
        found = self.text[self.start : self.start + 30].partition("\n")[0]
        raise DataError(
            f"{self.name}, line {line}: expected {expected}, found {repr(found) if found else 'the end'}. "
            "Data must be Stan JSON or an R dump, which holds `name <- value` and no other R code. "
            "From R, write it with cmdstanr::write_stan_json or rstan::stan_rdump."
        )

    def take(self, *marks: str) -> bool:
        found = self.kind == "mark" and self.token in marks
        if found:
            self.advance()
        return found

    def assignments(self) -> list[tuple[str, Any]]:
        pairs = []
        while self.kind != "end":
            name = self.token
            if self.kind not in ("word", "text"):
                self.refuse("a variable's name")
            self.advance()
            if not self.take("<-", "="):
                self.refuse(f"`<-` after {name[:30]!r}")
            pairs.append((name, self.value()))
        if not pairs:
            raise DataError(f"{self.name} holds no data. Give a Stan JSON or R dump file.")
        return pairs

    def value(self) -> Any:
        first = self.atom()
        if not self.take(":"):
            return first
        last = self.atom()
        if not (isinstance(first, int) and isinstance(last, int)):
            self.refuse("whole numbers on both sides of the `:` before this")
        self.reserve(abs(last - first) + 1)
        step = 1 if last >= first else -1
        return np.arange(first, last + step, step)

    def reserve(self, count: int) -> None:
        """A few characters, as in 1:1000000000, can stand for more values than memory holds."""
        self.room -= count
        if self.room < 0:
            raise DataError(
                f"{self.name} asks for {count:,} values at once, past the limit on the data's size."
            )

    def atom(self) -> Any:
        kind, token = self.kind, self.token
        if kind == "word" and token in {"c", "structure", "as.vector", "list", *_ZEROS, *_CASTS}:
            return self.call(token)
        value: Any
        if kind == "number":
            value = int(token) if token.lstrip("+-").isdigit() and len(token) < 19 else float(token)
        elif kind == "text":
            value = re.sub(r"""\\(["'\\])""", r"\1", token)
        elif kind == "word" and token.lstrip("+-").lower() in _CONSTANTS:
            value = _CONSTANTS[token.lstrip("+-").lower()] * (-1 if token[0] == "-" else 1)
        elif kind == "word" and token == "NULL":
            value = None
        else:
            self.refuse("a number, c(...) or structure(...)")
        self.advance()
        return value

    def call(self, function: str) -> Any:
        self.advance()
        if function == "c" and self.token == "(" and (plain := _PLAIN_NUMBERS.match(self.text, self.stop)):
            self.stop = plain.end()  # the bulk of any file, so it is read in one step
            self.advance()
            numbers = plain[0][:-1].replace("L", "").split(",")
            whole = not re.search(r"[.eE]|\d{19}", plain[0])
            return np.array(numbers, np.int64 if whole else np.float64)
        values, named = self.arguments()
        try:
            return self.apply(function, values, named)
        except (TypeError, ValueError, IndexError) as error:
            self.refuse(f"valid arguments in the {function}(...) before this ({error})")

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """All the values, and those of them that have names."""
        if not self.take("("):
            self.refuse("`(`")
        values: list[Any] = []
        named = {}
        while not self.take(")"):
            if values and not self.take(","):
                self.refuse("`,` or `)`")
            name = None
            if self.kind in ("word", "text") and self.text[self.stop : self.stop + 20].lstrip().startswith(
                "="
            ):
                name = self.token
                self.advance()
                self.advance()
            values.append(self.value())
            if name is not None:
                named[name] = values[-1]
        return values, named

    def apply(self, function: str, values: list[Any], named: dict[str, Any]) -> Any:
        if function == "list":
            return named or values
        if function == "c":
            flat = [item for value in values for item in np.ravel(value).tolist()]
            return np.array(flat, object if any(isinstance(item, str) for item in flat) else None)
        if function in _CASTS:
            return _CASTS[function](np.asarray(values[0], float))
        if function in _ZEROS:
            self.reserve(count := values[0] if values else 0)
            return np.zeros(count, _ZEROS[function])
        shape = named.get(".Dim", named.get("dim"))  # a factor keeps its codes
        return values[0] if shape is None else np.reshape(values[0], np.ravel(shape).astype(int), order="F")
