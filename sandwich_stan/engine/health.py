"""What `sandwich-stan doctor` checks. It installs nothing and builds no Stan program."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sandwich_stan.cache import cache_folder
from sandwich_stan.engine import stanc
from sandwich_stan.engine.recipe import optimization_level, read_recipe
from sandwich_stan.engine.toolchain import OLDEST_VERSION, Toolchain, candidates, dotted, install_folder
from sandwich_stan.errors import SandwichError

_ROOM_NEEDED = 1.5e9  # bytes: the precompiled header takes 0.9 GB
_TRIAL = "#include <tbb/task_arena.h>\nint main() { return tbb::this_task_arena::max_concurrency() < 1; }\n"


class Finding(NamedTuple):
    state: Literal["ok", "note", "PROBLEM"]
    subject: str
    text: str


def examine() -> Iterator[Finding]:
    yield _cache()
    for toolchain in candidates():
        if fault := toolchain.fault():
            yield Finding("note", "CmdStan", f"Passed over the one from {toolchain.origin}. {fault}")
            continue
        yield Finding(
            "ok", "CmdStan", f"{dotted(toolchain.version)} in {toolchain.cmdstan}, from {toolchain.origin}"
        )
        for subject, check in (("stanc", _try_stanc), ("C++", _try_compiler)):
            try:
                yield Finding("ok", subject, check(toolchain))
            except SandwichError as error:
                yield Finding("PROBLEM", subject, str(error))
        return
    yield Finding(
        "PROBLEM",
        "CmdStan",
        f"Found none of version {dotted(OLDEST_VERSION)} or later. Run `sandwich-stan install`, which puts "
        f"one in {install_folder()}, or set CMDSTAN to the folder of your own.",
    )


def _cache() -> Finding:
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    remedy = "Set SANDWICH_STAN_CACHE to another folder."
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding("PROBLEM", "Cache", f"{folder} cannot be written to. {remedy}")
    free = shutil.disk_usage(nearest).free
    used = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if used + free < _ROOM_NEEDED:
        return Finding(
            "PROBLEM", "Cache", f"{folder} has {free / 1e9:.1f} GB free, and needs about 1.5. {remedy}"
        )
    return Finding("ok", "Cache", f"{used / 1e9:.1f} GB in {folder}, with {free / 1e9:.0f} GB free")


def _try_stanc(toolchain: Toolchain) -> str:
    stanc.check("parameters { real x; }")
    return "translates a program"


def _try_compiler(toolchain: Toolchain) -> str:
    recipe = read_recipe(toolchain, optimization_level(), False)
    with tempfile.TemporaryDirectory(prefix="sandwich-stan-") as name:
        folder = Path(name)
        (folder / "trial.cpp").write_text(_TRIAL)
        recipe.run(*recipe.link, folder / "trial.cpp", *recipe.libraries, "-o", folder / "trial")
        recipe.run(folder / "trial")
    return f"{recipe.compile[0]} compiles, and links with Stan's libraries"
