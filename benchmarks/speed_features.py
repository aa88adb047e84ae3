"""Seconds of each feature through Python and the command line, and how time and memory grow with the rows."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cmdstanpy
import psutil
from speed_cases import Case, stock_model
from speed_work import COMMAND, Bench

import sandwich_stan as ss

_SIZES = (1_000, 10_000)
_GROWTH = {"optimize": (10_000, 100_000, 1_000_000), "sample": (10_000, 100_000)}


def features(bench: Bench) -> Iterator[str]:
    """Markdown, from one run of each feature on a program that the package was not tuned to."""
    columns = [_time_features(bench, Case("negative_binomial_log_lik", rows)) for rows in _SIZES]
    headings = (f"{interface}, {rows:,} rows" for rows in _SIZES for interface in ("Python", "Shell"))
    yield f"| Feature | {' | '.join(headings)} |"
    yield "|---|" + "--:|" * 2 * len(_SIZES)
    for name in columns[0]:
        cells = (
            "" if seconds is None else f"{seconds:.2f}" for column in columns for seconds in column[name]
        )
        yield f"| {name} | {' | '.join(cells)} |"


def _time_features(bench: Bench, case: Case) -> dict[str, tuple[float, float | None]]:
    data, program, found = case.data(), str(case.path), {}
    sampler = {"chains": bench.chains, "seed": 1, "show_progress": False}
    inputs, flags = [program, "data.json"], [f"--chains={bench.chains}", "--seed=1"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def measure(feature: str, call: Callable[[], Any], *command: str) -> Any:
            seconds, result = bench.time(call)
            shell = [COMMAND, *command]
            found[feature] = (
                seconds,
                bench.time(lambda: subprocess.run(shell, cwd=folder, check=True, capture_output=True))[0]
                if command
                else None,
            )
            return result

        def new_fit() -> ss.SandwichFit:
            return ss.sample(program, data, **sampler)

        cmdstanpy.write_stan_json(str(folder / "data.json"), data)
        files = stock_model(case.path).sample(data, output_dir=folder, **sampler).csv_files
        measure("`explain`", lambda: str(ss.explain(program, data)), "explain", *inputs)
        measure("`optimize`", lambda: str(ss.optimize(program, data)), "optimize", *inputs)
        measure("`sample`", lambda: str(new_fit()), "sample", *inputs, *flags)
        measure("`adjust`, from CSV", lambda: str(ss.adjust(files, program, data)), "adjust", *inputs, *files)
        measure("`temper`", lambda: str(ss.temper(program, data, **sampler)), "temper", *inputs, *flags)
        measure("`bootstrap`", lambda: str(ss.bootstrap(program, data, seed=1, show_progress=False)))
        fit, other = new_fit(), ss.sample(Case("glm_log_lik", case.rows).path, data, **sampler)
        other.save(folder / "other.nc", row_variables=False)
        measure("`diagnose`", fit.diagnose)
        measure("`check_predictions`", fit.check_predictions)
        measure("`save`, with `log_lik` and checks", partial(new_fit().save, folder / "fit.nc"))
        measure("`load` and print", lambda: str(ss.load(folder / "fit.nc")), "summary", "fit.nc")
        pair = {"one": new_fit(), "other": other}
        measure("`compare`", lambda: ss.compare(pair), "compare", "fit.nc", "other.nc")
        measure("`report`", lambda: fit.report(folder / "report.html"), "report", "fit.nc")
    return found


def growth(bench: Bench) -> Iterator[str]:
    """Markdown. Ten times the rows may cost twelve times the time and the memory, up to 2 GB."""
    yield "| Call | Rows | Seconds | Growth | Peak GB, all processes | Growth | Verdict |"
    yield "|---|--:|--:|--:|--:|--:|---|"
    for verb, sizes in _GROWTH.items():
        before = None
        for rows in sizes:
            now = _footprint(verb, rows, f"chains={bench.chains}, " * (verb == "sample"))
            slower, larger = (f"{now[i] / before[i]:.1f}" if before else "" for i in (0, 1))
            met = now[1] < 2 and all(now[i] <= 12 * (before or now)[i] for i in (0, 1))
            verdict = "" if before is None else "met" if met else "**missed**"
            figures = f"{now[0]:.2f} | {slower} | {now[1]:.2f} | {larger}"
            yield f"| `ss.{verb}` | {rows:,} | {figures} | {verdict} |"
            before = now


def _footprint(verb: str, rows: int, arguments: str) -> tuple[float, float]:
    """Seconds of a call on rows by 20, and the peak GB of a new Python and all its children."""
    script = (
        "import time, sandwich_stan as ss, speed_cases\n"
        "for rows in (1000, ROWS):\n"
        "    case = speed_cases.Case('glm', rows, parameters=20)\n"
        "    data, began = case.data(), time.perf_counter()\n"
        f"    ss.{verb}(case.path, data, {arguments}seed=1, show_progress=False).summary()\n"
        "print(time.perf_counter() - began)"
    ).replace("ROWS", str(rows))
    peak = 0
    with psutil.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, stdout=subprocess.PIPE
    ) as run:
        while run.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [run, *run.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)
        return float(json.load(run.stdout)), peak / 1e9
