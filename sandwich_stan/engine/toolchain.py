"""Find the user's CmdStan, or install conda-forge's, and run its tools."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from platformdirs.unix import Unix

from sandwich_stan.cache import is_complete, make_once
from sandwich_stan.errors import ToolchainError

OLDEST_VERSION = (2, 37)


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan folder, and where it was found."""

    cmdstan: Path
    origin: str

    @property
    def stanc(self) -> Path:
        return self.cmdstan / "bin" / "stanc"

    @functools.cached_property
    def version(self) -> tuple[int, ...]:
        """The version that the makefile states; empty if there is no such makefile."""
        makefile = self.cmdstan / "makefile"
        text = makefile.read_text(errors="replace") if os.access(makefile, os.R_OK) else ""
        found = re.search(r"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", text, re.MULTILINE)
        return tuple(map(int, found.groups())) if found else ()

    @functools.cached_property
    def conda_prefix(self) -> Path | None:
        prefix = self.cmdstan.parent.parent
        return prefix if (prefix / "conda-meta").is_dir() else None

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        """The environment variables that stand in for activating a conda environment."""
        if self.conda_prefix is None:
            return {}
        tools = self.conda_prefix / "bin"
        variables = {"PATH": f"{tools}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
        compilers = [*tools.glob("*-conda-*-c++"), *tools.glob("*-apple-*-clang++")]
        return variables | ({"CXX": compilers[0].name} if compilers else {})

    def fault(self) -> str | None:
        """Why this CmdStan cannot be used, and the remedy; None if it can."""
        if not self.version:
            return f"{self.cmdstan} holds no CmdStan makefile. Name the folder that does."
        if self.version < OLDEST_VERSION:
            return f"{self.cmdstan} is CmdStan {dotted(self.version)}. Use {dotted(OLDEST_VERSION)} or later."
        if not self.stanc.is_file():
            return f"{self.cmdstan} has not been built. Run `make build` in that folder."
        return None

    def run(self, command: Sequence[str | Path], folder: Path, text: str = "") -> tuple[int, str]:
        """Run a tool in `folder` with `text` as its input. Return its exit status and all that it printed."""
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | self.variables | {"MAKEFLAGS": ""},  # not those of a make that ran us
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                process_group=0,  # a compiler has children, which an interrupt must end too
            )
        except OSError as error:
            raise ToolchainError(
                f"Cannot run {command[0]}: {error.strerror}. The CmdStan in {self.cmdstan} needs make and a "
                "C++17 compiler: on Debian or Ubuntu, `apt install build-essential`; on macOS, "
                "`xcode-select --install`."
            ) from error
        with process:
            try:
                output, _ = process.communicate(text)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
        return process.returncode, output


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def announce(message: str) -> None:
    """Tell the user why they are waiting."""
    print(f"sandwich-stan: {message}", file=sys.stderr, flush=True)


def install_folder() -> Path:
    """Where conda-forge's CmdStan goes. On macOS too this is the Unix place, which has no space in it."""
    chosen = os.environ.get("SANDWICH_STAN_TOOLCHAIN")
    if chosen:
        return Path(chosen).absolute() / "toolchain"
    return Unix("sandwich_stan").user_data_path / "toolchain"


def candidates() -> Iterator[Toolchain]:
    """Every CmdStan on this machine, usable or not, in order of preference."""
    if sys.platform == "win32":
        raise ToolchainError("sandwich-stan builds programs on Linux and macOS. On Windows, use WSL.")
    if os.environ.get("CMDSTAN"):  # cmdstanpy.set_cmdstan_path sets it too
        yield Toolchain(
            Path(os.environ["CMDSTAN"]).expanduser().resolve(), "the CMDSTAN environment variable"
        )
    found = [
        Toolchain(path.resolve(), "CmdStanPy's folder") for path in Path.home().glob(".cmdstan/cmdstan-*/")
    ]
    yield from sorted(found, key=lambda toolchain: toolchain.version, reverse=True)
    for prefix in dict.fromkeys([sys.prefix, os.environ.get("CONDA_PREFIX", sys.prefix)]):
        if Path(prefix, "bin", "cmdstan").is_dir():
            yield Toolchain(Path(prefix, "bin", "cmdstan").resolve(), "the conda environment")
    if is_complete(install_folder()):
        yield _installed()


@functools.cache
def find_toolchain() -> Toolchain:
    """The first usable CmdStan. If there is none, conda-forge's is installed."""
    for toolchain in candidates():
        fault = toolchain.fault()
        if fault is None:
            return toolchain
        announce(f"Passing over the CmdStan from {toolchain.origin}: {fault}")
    make_once(install_folder(), _install)
    if fault := _installed().fault():
        raise ToolchainError(f"{fault} Or delete {install_folder()} and run `sandwich-stan install`.")
    return _installed()


def _installed() -> Toolchain:
    return Toolchain((install_folder() / "bin" / "cmdstan").resolve(), "`sandwich-stan install`")


def _install(prefix: Path) -> None:
    import asyncio

    import rattler

    async def fetch() -> None:
        wanted = [f"cmdstan >={dotted(OLDEST_VERSION)}"]
        records = await rattler.solve(
            ["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect()
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        announce(f"Downloading {len(records)} packages, {megabytes:.0f} MB.")
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())

    announce(
        f"Found no CmdStan. Installing conda-forge's, with its compiler, in {prefix} (about 1 GB, once)."
    )
    # In a thread, since a notebook's own already runs an event loop.
    try:
        with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
            task = loop.create_task(fetch())
            try:
                thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    except Exception as error:
        raise ToolchainError(
            f"Installing CmdStan from conda-forge failed: {error}\nCheck the network and run `sandwich-stan "
            f"install`, or set CMDSTAN to the folder of a CmdStan {dotted(OLDEST_VERSION)} or later."
        ) from error
    for specs in prefix.glob("lib/gcc/*/*/specs"):  # conda writes its prefix there with spaces unescaped
        specs.write_text(specs.read_text().replace(str(prefix), str(prefix).replace(" ", "\\ ")))
