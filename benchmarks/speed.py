"""Time sandwich_stan beside plain CmdStanPy and ArviZ, and print each ratio with its target.

python benchmarks/speed.py                                  # everything
python benchmarks/speed.py --work log_lik small --rows 1000 10000 --repeats 5
"""

import argparse
import json
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

import speed_features
import speed_work
from speed_cases import Case, use_stock_cmdstan
from speed_work import Bench, Timing

KINDS = ("glm", "loop", "mixture", "ordinal")
HELD_OUT = ("negative_binomial", "robust")
LEAST_ESS_RATIO = 0.8
# Tables of seconds, with no baseline.
OTHER_TABLES = {"features": speed_features.features, "growth": speed_features.growth}


@dataclass(frozen=True)
class Work:
    """A row of the table. One without `run` is timed in the course of another."""

    title: str
    target: float | None  # For every case.
    run: Callable[[Bench, str, Case, int], Iterator[Timing]] | None = None
    cases: Sequence[Case] = ()
    mean_target: float | None = None


def _both(programs: Sequence[str], rows: int) -> list[Case]:
    return [Case(program, rows, correlated) for program in programs for correlated in (False, True)]


WORKS = {
    "log_lik": Work(
        "`ss.sample`: `_glm` with `log_lik`",
        0.25,
        speed_work.sampling,
        [Case("glm_log_lik", 10_000), Case("glm_log_lik", 100_000)],
    ),
    "in_memory": Work("The same, with every draw's `log_lik` in memory", None),
    "single": Work(
        "`ss.sample`: no generated quantities",
        0.6,
        speed_work.sampling,
        [*_both(KINDS, 10_000), *(Case(program, 100_000) for program in KINDS), Case("glm", 100_000, True)],
        mean_target=0.3,
    ),
    "held_out": Work(
        "The same, on programs not used for tuning", 0.6, speed_work.sampling, _both(HELD_OUT, 10_000), 0.3
    ),
    "own_warmup": Work("At 100,000 rows, with `iter_warmup` left out on our side", None),
    "small": Work(
        "`ss.sample`: 1,000 rows, or multilevel",
        1.25,
        speed_work.sampling,
        [
            *(Case(program, 1_000) for program in ("glm_log_lik", *KINDS)),
            *(Case("multilevel", rows) for rows in (1_000, 10_000, 100_000)),
        ],
    ),
    "adjust": Work("`ss.adjust`, beside that plain sampling", 0.1),
    "adjust_multilevel": Work("The same, multilevel", 0.25),
    "compare": Work("Two fits and `ss.compare`", 0.5, speed_work.comparing, [Case("glm_log_lik", 10_000)]),
    "optimize": Work(
        "`ss.optimize`",
        2,
        speed_work.optimizing,
        [Case(program, rows) for rows in (1_000, 10_000, 100_000) for program in KINDS],
    ),
    "bootstrap": Work(
        "`ss.bootstrap`, 1,000 refits",
        0.05,
        speed_work.bootstrapping,
        [Case(program, rows) for rows in (1_000, 10_000) for program in ("glm", "ordinal")],
    ),
    "build": Work("A new program's build", 0.75, speed_work.building, [Case("glm", 1_000)]),
    "start": Work("Start-up, beside `import cmdstanpy`", 1.2, speed_work.starting, [Case("glm", 1_000)]),
    "shell": Work(
        "`sandwich-stan sample`, beside a plain script",
        None,
        speed_work.from_the_shell,
        [Case("glm", 1_000), Case("glm", 10_000)],
    ),
}


def main() -> None:
    options = _parse_arguments()
    warnings.simplefilter("ignore")
    logging.getLogger("cmdstanpy").disabled = True
    for setting in ("SANDWICH_STAN_OPTIMIZATION", "OMP_NUM_THREADS"):
        os.environ.pop(setting, None)
    use_stock_cmdstan()
    bench = Bench(options.chains, options.cpu_time)
    plan = [
        (name, case)
        for rows in options.rows
        for name in WORKS
        for case in WORKS[name].cases
        if name in options.work and case.rows == rows and case.program in (options.programs or [case.program])
    ]
    compared = (
        ("glm_log_lik", "negative_binomial_log_lik") if {"compare", "features"} & {*options.work} else ()
    )
    extra = [Case(program, 1_000) for program in compared]
    speed_work.warm_up(bench, [*(case for _, case in plan), *extra])

    timings = _read(options.log)
    for name, case in plan:
        run = WORKS[name].run
        assert run is not None
        spent = 0.0
        for repeat in range(options.repeats):
            for timing in run(bench, name, case, options.seed + repeat):
                print(json.dumps(asdict(timing)), file=sys.stderr)
                timings.append(timing)
                spent += (timing.ours + timing.baseline / (50 if name == "bootstrap" else 1)) * (
                    timing.work == name
                )
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps(asdict(timing)), file=log)
            if spent > options.patience:
                break
    print("\n".join(table(timings)), flush=True)
    for name in (name for name in OTHER_TABLES if name in options.work):
        print("", *OTHER_TABLES[name](bench), sep="\n", flush=True)


def table(timings: Sequence[Timing]) -> Iterator[str]:
    """Markdown, with a line for each case. Times and ESS ratios are medians over the runs."""
    yield "| Work | Case | Runs | Ours (s) | Plain (s) | Ratio | ESS bulk, tail | Target | Verdict |"
    yield "|---|---|---|---|---|---|---|---|---|"
    for name, work in WORKS.items():
        ratios, all_count = [], True
        for case in dict.fromkeys(timing.case for timing in timings if timing.work == name):
            runs = [timing for timing in timings if (timing.work, timing.case) == (name, case)]
            ours, baseline = median(run.ours for run in runs), median(run.baseline for run in runs)
            ess, fault = _quality(runs)
            title = "" if ratios else work.title
            ratios.append(ours / baseline)
            all_count &= not fault
            figures = f"{len(runs)} | {ours:.2f} | {baseline:.2f} | {ratios[-1]:.3f} | {ess}"
            yield f"| {title} | {case} | {figures} | {_judge(ratios[-1], work.target, fault)} |"
        if ratios and work.mean_target:
            mean = geometric_mean(ratios)
            verdict = _judge(mean, work.mean_target, "" if all_count else "a case does not count")
            yield f"| | geometric mean | | | | {mean:.3f} | | {verdict} |"


def _quality(runs: Sequence[Timing]) -> tuple[str, str]:
    """Our smallest ESS over the baseline's, and why the ratio of times does not count, if it does not."""
    if any(run.stopped for run in runs):
        return "", "the baseline was stopped"
    pairs = [(run.bulk, run.tail) for run in runs if run.bulk and run.tail]
    if not pairs:
        return "", ""
    bulk, tail = (median(pair[kind][0] / pair[kind][1] for pair in pairs) for kind in (0, 1))
    ours, baseline = (
        Counter(name for run in runs if run.faults for name in run.faults[side]) for side in (0, 1)
    )
    fault = "low ESS" if min(bulk, tail) < LEAST_ESS_RATIO else ", ".join(ours - baseline)
    return f"{bulk:.2f}, {tail:.2f}", fault


def _judge(ratio: float, target: float | None, fault: str) -> str:
    if target is None:
        return f"none | {fault}"
    if ratio > target and "stopped" not in fault:  # A stopped baseline gives only a bound on the ratio.
        return f"{target:g} | **missed**"
    return f"{target:g} | **void**: {fault}" if fault else f"{target:g} | met"


def _read(log: Path | None) -> list[Timing]:
    lines = log.read_text().splitlines() if log and log.exists() else []
    return [Timing(**json.loads(line)) for line in lines]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    works = [*(name for name, work in WORKS.items() if work.run), *OTHER_TABLES]
    add = parser.add_argument
    add("--work", nargs="*", choices=works, default=works, help="the table's rows; none prints the log alone")
    add("--rows", nargs="+", type=int, choices=[1_000, 10_000, 100_000], default=[1_000, 10_000, 100_000])
    add("--programs", nargs="+", help="only these programs of speed_programs/")
    add("--repeats", type=int, default=3, help="alternating runs of each case (default 3)")
    add("--patience", type=float, default=45, help="seconds after which a case is not repeated (default 45)")
    add("--chains", type=int, default=2, help="on both sides (default 2)")
    add("--seed", type=int, default=1, help="of the first run")
    add("--log", type=Path, help="add each timing to this file, and include those already in it")
    add("--cpu-time", action="store_true", help="count CPU seconds of all processes, for a busy machine")
    return parser.parse_args()


if __name__ == "__main__":
    main()
