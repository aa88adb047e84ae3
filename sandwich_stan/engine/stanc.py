"""Ask stanc, Stan's own compiler, about a program."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sandwich_stan.cache import cache_folder, digest, make_once
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.toolchain import find_toolchain


def translate(source: str, folder: Path, flags: Sequence[str]) -> None:
    """Write `source` to program.stan in `folder`, and its C++ to program.hpp."""
    (folder / "program.stan").write_text(source, encoding="utf-8")
    _run([*flags, "--o=program.hpp", "program.stan"], folder)


@functools.lru_cache(maxsize=256)
def check(source: str, allow_undefined: bool = False) -> None:
    """Raise StanFailure, with stanc's message, unless `source` is a valid program without #include."""
    with tempfile.TemporaryDirectory(prefix="sandwich-stan-") as folder:
        translate(source, Path(folder), ["--allow-undefined"] if allow_undefined else [])


@functools.cache
def signatures() -> str:
    """The signature of every function in Stan's library, one a line."""

    def dump(folder: Path) -> None:
        (folder / "signatures.txt").write_text(
            _run(["--dump-stan-math-signatures"], folder), encoding="utf-8"
        )

    folder = make_once(cache_folder() / "signatures" / digest(find_toolchain().version), dump)
    return (folder / "signatures.txt").read_text(encoding="utf-8")


def _run(arguments: Sequence[str], folder: Path) -> str:
    toolchain = find_toolchain()
    status, output = toolchain.run([toolchain.stanc, *arguments], folder)
    if status != 0:
        raise StanFailure(output.strip() or f"stanc ended with status {status}.")
    return output
