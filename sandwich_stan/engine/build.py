"""Compile a program once and link it twice: as CmdStan's executable, and as the worker."""

import functools
import shutil
from dataclasses import dataclass
from pathlib import Path

from sandwich_stan.cache import cache_folder, digest, make_once
from sandwich_stan.engine import stanc
from sandwich_stan.engine.recipe import Recipe, optimization_level, read_recipe
from sandwich_stan.engine.toolchain import announce, find_toolchain
from sandwich_stan.errors import ProgramError

_SHARED_HEADER = Path(__file__).with_name("stan.hpp")
_WORKER_SOURCE = Path(__file__).with_name("worker.cpp")


@dataclass(frozen=True)
class Build:
    """The two executables of one program."""

    executable: Path
    worker: Path
    user_header: Path | None = None

    @property
    def source(self) -> str:
        return self.executable.with_name("program.stan").read_text(encoding="utf-8")


def build(source: str, user_header: Path | None = None, *, threads: bool = False) -> Build:
    """Build a program without #include, or find it in the cache.

    `threads` lets `reduce_sum` and `map_rect` use several cores; without it they run on one.
    """
    recipe = read_recipe(find_toolchain(), optimization_level(), threads)
    header = None if user_header is None else Path(user_header).absolute()

    def compile_program(folder: Path) -> None:
        stanc.translate(source, folder, [*recipe.stanc_flags, *(["--allow-undefined"] if header else [])])
        includes = [
            "-include",
            str(_precompiled_header(recipe)),
            *(["-include", str(header)] if header else []),
        ]
        announce("Compiling the program. Later runs will reuse it.")
        recipe.run(
            *recipe.compile, *includes, "-x", "c++", folder / "program.hpp", "-o", folder / "program.o"
        )
        _link(recipe, folder / "program.o", _cmdstan_main(recipe), folder / "program")

    def link_worker(folder: Path) -> None:
        _link(recipe, program / "program.o", _worker_main(recipe), folder / "worker")

    name = digest(source, _header_contents(header))
    program = make_once(_folder(recipe) / "programs" / name, compile_program)
    worker = make_once(program / _versioned(_WORKER_SOURCE), link_worker)
    return Build(program / "program", worker / "worker", header)


def prepare_toolchain() -> None:
    """Build what all programs share, which the first of them would otherwise wait for."""
    recipe = read_recipe(find_toolchain(), optimization_level(), False)
    _cmdstan_main(recipe)
    _worker_main(recipe)


def _folder(recipe: Recipe) -> Path:
    return cache_folder() / "builds" / recipe.key


def _header_contents(header: Path | None) -> list[bytes]:
    """The user's C++ header, and the files that it includes from beside itself."""
    pending, contents = [header] if header else [], {}
    while pending:
        path = pending.pop().resolve()
        if path in contents:
            continue
        try:
            contents[path] = path.read_bytes()
        except OSError as error:
            raise ProgramError(f"Cannot read the user_header {path}: {error.strerror}.") from error
        lines = contents[path].decode(errors="replace").splitlines()
        quoted = [
            line.split('"')[1] for line in lines if line.lstrip("# \t").startswith("include") and '"' in line
        ]
        pending += [path.parent / name for name in quoted if (path.parent / name).is_file()]
    return list(contents.values())


def _link(recipe: Recipe, program: Path, main: Path, target: Path) -> None:
    recipe.run(*recipe.link, program, main, *recipe.libraries, "-o", target)


def _precompiled_header(recipe: Recipe) -> Path:
    """Stan's headers, parsed once. The compiler finds stan.hpp.gch when asked to include stan.hpp."""

    def precompile(folder: Path) -> None:
        announce(f"Precompiling Stan's headers in {folder} (about a minute and 1 GB, once).")
        shutil.copyfile(_SHARED_HEADER, folder / "stan.hpp")
        recipe.run(*recipe.compile, "-x", "c++-header", folder / "stan.hpp", "-o", folder / "stan.hpp.gch")

    return make_once(_folder(recipe) / _versioned(_SHARED_HEADER), precompile) / "stan.hpp"


def _cmdstan_main(recipe: Recipe) -> Path:
    def compile_main(folder: Path) -> None:
        announce("Compiling CmdStan's main program (about a minute, once).")
        recipe.run(*recipe.compile, "src/cmdstan/main.cpp", "-o", folder / "main.o")

    if recipe.cmdstan_main.exists():
        return recipe.cmdstan_main
    return make_once(_folder(recipe) / "main", compile_main) / "main.o"


@functools.cache
def _versioned(source: Path) -> str:
    """The name of the folder for what is built from one of our C++ files."""
    return f"{source.stem}-{digest(source.read_bytes())}"


def _worker_main(recipe: Recipe) -> Path:
    def compile_main(folder: Path) -> None:
        header = _precompiled_header(recipe)
        recipe.run(*recipe.compile, "-include", header, _WORKER_SOURCE, "-o", folder / "worker.o")

    return make_once(_folder(recipe) / _versioned(_WORKER_SOURCE), compile_main) / "worker.o"
