"""Sample and optimize through CmdStanPy, leaving no file or process behind."""

import contextlib
import difflib
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, ClassVar

import cmdstanpy
import numpy as np
import psutil

from sandwich_stan.engine.build import Build
from sandwich_stan.engine.build import build as build_program
from sandwich_stan.engine.columns import locate
from sandwich_stan.engine.data import stan_json
from sandwich_stan.engine.draws import Draws, read_files
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.stan_csv import read_header
from sandwich_stan.errors import OptionError

FULL_PRECISION = 18
_BAD_ARGUMENT = (ValueError, TypeError, AttributeError)  # What CmdStanPy raises for one.
_ROUTINE_OUTPUT = re.compile(
    r"\s|$|\w+ = |(data|random|output)$|Iteration:|Chain \[|Gradient evaluation took|1000 tr|Adjust"
)


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse any name that CmdStanModel.sample does not take."""
    known = set(inspect.signature(cmdstanpy.CmdStanModel.sample).parameters) - {"self", "data"}
    for name in arguments.keys() - known:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
        raise OptionError(f"{name} is no option of this call or CmdStanPy's sample.{hint}")


def sample(build: Build, values: Mapping[str, Any], **arguments: Any) -> Draws:
    """Run NUTS, with CmdStanModel.sample's arguments, and read back every variable."""
    check_arguments(arguments)
    if (arguments.get("threads_per_chain") or 1) > 1:
        build = build_program(build.source, build.user_header, threads=True)
    arguments = {name: value for name, value in arguments.items() if value is not None}
    with _session(values) as (folder, data):
        arguments = {"output_dir": folder, "sig_figs": FULL_PRECISION, "show_progress": False, **arguments}
        # CmdStanPy wipes its progress bars by writing to standard output, which is kept for results.
        with (
            contextlib.redirect_stdout(sys.stderr) if arguments["show_progress"] else contextlib.nullcontext()
        ):
            try:
                fit = _run(data, lambda: _Model(exe_file=build.executable).sample(data, **arguments))
            except (RuntimeError, TimeoutError) as error:
                raise StanFailure(_explain(error, Path(arguments["output_dir"]))) from None
            except (*_BAD_ARGUMENT, FileExistsError, NotADirectoryError, PermissionError) as error:
                raise OptionError(f"CmdStanPy refused the sampler's arguments: {error}") from error
        return read_files([Path(name) for name in fit.csv_files], None, most_values=np.inf)


def optimize(
    build: Build, values: Mapping[str, Any], *, jacobian: bool, seed: int, inits: Any = None
) -> dict[str, np.ndarray] | None:
    """Where L-BFGS stops, which need not be an optimum; None if it fails before it has a point."""
    with _session(values) as (folder, data):
        arguments: dict[str, Any] = {
            "output_dir": folder,
            "sig_figs": FULL_PRECISION,
            "require_converged": False,
            "jacobian": jacobian,
            "seed": seed,
            "inits": inits,
        }
        try:
            fit = _run(data, lambda: _Model(exe_file=build.executable).optimize(data, **arguments))
        except (RuntimeError, *_BAD_ARGUMENT):
            return None
        with Path(fit.csv_file).open() as file:  # CmdStanPy's own names for the columns are not Stan's
            located = locate(enumerate(read_header(file)[1]))
        point = fit.optimized_params_np
        return {name: np.asarray(point[where]) for name, where in located.items() if not name.endswith("__")}


class _Model(cmdstanpy.CmdStanModel):
    """CmdStanPy runs the executable to ask about it, once or twice a fit. A build's answer never changes."""

    _answers: ClassVar[dict[str, dict[str, str]]] = {}

    def exe_info(self) -> dict[str, str]:
        path = str(self.exe_file)
        if path not in self._answers:
            self._answers[path] = super().exe_info()
        return self._answers[path]


@contextlib.contextmanager
def _session(values: Mapping[str, Any]) -> Iterator[tuple[Path, str]]:
    """A private folder and its data file. Silences CmdStanPy's log, and undoes its change to os.environ."""
    threads = os.environ.get("STAN_NUM_THREADS")
    with tempfile.TemporaryDirectory(prefix="sandwich-stan-") as name, cmdstanpy.disable_logging():
        data = Path(name, "data.json")
        data.write_bytes(stan_json(values))
        try:
            yield Path(name), str(data)
        finally:
            os.environ.pop("STAN_NUM_THREADS", None)
            if threads is not None:
                os.environ["STAN_NUM_THREADS"] = threads


def _run(data: str, call: Callable[[], Any]) -> Any:
    """Wait for CmdStanPy. On an interrupt it would let chains run on and start more, so end them here."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(call)
        try:
            return running.result()
        finally:
            while not running.done():
                for child in psutil.Process().children():
                    with contextlib.suppress(psutil.Error):
                        if f"file={data}" in child.cmdline():
                            child.kill()
                wait([running], timeout=0.02)


def _explain(error: Exception, folder: Path) -> str:
    """Stan's last words. CmdStanPy passes on only the lines that begin with "Error" or "Exception"."""
    if isinstance(error, TimeoutError):
        return f"Sampling failed: {error}"
    consoles = [path.read_text(errors="replace") for path in sorted(folder.glob("*stdout*.txt"))]
    failed = next((console for console in consoles if "Elapsed Time" not in console), "")
    lines = [
        line.strip() for line in failed.splitlines() if "line " in line or not _ROUTINE_OUTPUT.match(line)
    ]
    said = "\n".join(dict.fromkeys(lines[-6:]))
    return f"Sampling failed:\n{said or 'CmdStan ended without a message. It may have run out of memory.'}"
