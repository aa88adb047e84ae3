"""The compile and link commands that CmdStan's makefile would use.

The makefile is asked for them and they are run from here. So nothing is written in CmdStan's folder,
which may be read-only, and no path of ours passes through make, which cannot take spaces.
"""

import functools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from sandwich_stan.cache import digest
from sandwich_stan.engine.toolchain import Toolchain
from sandwich_stan.errors import ToolchainError

_QUESTIONS = """
$(info answer:$(COMPILE.cpp) $(CXXFLAGS_PROGRAM))
$(info answer:$(LINK.cpp))
$(info answer:$(LDLIBS))
$(info answer:$(SUNDIALS_TARGETS) $(MPI_TARGETS) $(TBB_TARGETS))
$(info answer:$(CMDSTAN_MAIN_O))
$(info answer:$(STANCFLAGS))
.DEFAULT_GOAL := answers
answers: ;
"""


@dataclass(frozen=True)
class Recipe:
    """Commands as lists of words. Their relative paths start from CmdStan's folder."""

    toolchain: Toolchain
    key: str  # changes with anything here that changes a binary
    compile: list[str]
    link: list[str]
    libraries: list[str]
    cmdstan_main: Path
    stanc_flags: list[str]

    def run(self, *command: str | Path) -> None:
        status, output = self.toolchain.run(command, self.toolchain.cmdstan)
        if status != 0:
            lines = output.splitlines()
            causes = [line for line in lines if re.search("error|undefined|cannot", line)] or lines
            raise ToolchainError(
                f"The C++ compiler ended with status {status}:\n"
                + "".join(f"  {line[:400]}\n" for line in causes[:8])
                + "If you gave a user_header, look there first. A killed compiler ran out of memory: "
                "it needs about 2 GB. `sandwich-stan doctor` checks the toolchain."
            )


def optimization_level() -> str:
    level = os.environ.get("SANDWICH_STAN_OPTIMIZATION") or "3"
    if level not in {"0", "1", "2", "3", "s"}:
        raise ToolchainError(
            f"SANDWICH_STAN_OPTIMIZATION is {level!r}. Set it to 0, 1, 2, 3 or s, or unset it."
        )
    return level


@functools.cache
def read_recipe(toolchain: Toolchain, level: str, threads: bool = False) -> Recipe:
    """Ask the makefile, with the user's make/local in force."""
    settings = [f"O={level}", "PRECOMPILED_HEADERS=false", *(["STAN_THREADS=true"] if threads else [])]
    command = ["make", "-n", "-r", "-f", "makefile", "-f", "-", *settings]
    _, output = toolchain.run(command, toolchain.cmdstan, _QUESTIONS)
    lines = [line.removeprefix("answer:") for line in output.splitlines() if line.startswith("answer:")]
    if not lines:
        raise ToolchainError(
            f"The makefile in {toolchain.cmdstan} failed:\n{output.strip()}\nCheck make/local in that folder."
        )
    home = str(toolchain.conda_prefix or toolchain.cmdstan)  # the makefile leaves spaces in it unquoted
    compile_, link, system_libraries, libraries, (main,), stanc_flags = (
        [word.replace("\0", home) for word in shlex.split(line.replace(home, "\0"))] for line in lines
    )
    for library in libraries:
        if not (toolchain.cmdstan / library).exists():
            raise ToolchainError(f"{toolchain.cmdstan} lacks {library}. Run `make build` in that folder.")
    _, compiler = toolchain.run([compile_[0], "--version"], toolchain.cmdstan)
    libraries = [*system_libraries, *libraries]
    key = digest(str(toolchain.cmdstan), toolchain.version, compiler, compile_, link, libraries, stanc_flags)
    return Recipe(toolchain, key, compile_, link, libraries, toolchain.cmdstan / main, stanc_flags)
