"""Each piece of work that the speed benchmark times, beside its baseline. A call is one alternation."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import arviz_base
import arviz_stats
import cmdstanpy
from speed_cases import Case, stock_model

import sandwich_stan as ss
from sandwich_stan.stats.convergence import ess_bulk, ess_tail, r_hat_and_ess

COMMAND = str(Path(sys.executable).with_name("sandwich-stan"))


@dataclass(frozen=True)
class Timing:
    """Seconds on each side. For sampling, also each side's smallest ESS and whether its chains look bad."""

    work: str
    case: str
    ours: float
    baseline: float
    bulk: tuple[float, float] | None = None
    tail: tuple[float, float] | None = None
    unconverged: tuple[bool, bool] | None = None


@dataclass(frozen=True)
class Bench:
    chains: int
    cpu_time: bool

    def time(self, work: Callable[[], Any]) -> tuple[float, Any]:
        clock = (lambda: sum(os.times()[:4])) if self.cpu_time else time.perf_counter
        began = clock()
        result = work()
        return clock() - began, result

    def arguments(self, case: Case, seed: int) -> dict[str, Any]:
        """The sampler's arguments, the same on both sides."""
        lengths = {"iter_warmup": 200, "iter_sampling": 200} if case.rows >= 100_000 else {}
        return {"chains": self.chains, "seed": seed, "show_progress": False, **lengths}


def sampling(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    """`ss.sample`, and from 10,000 rows `ss.adjust` on the baseline's own fit."""
    data, model, arguments = case.data(), stock_model(case.path), bench.arguments(case, seed)

    def ours(work: str, **changes: Any) -> tuple[Timing, ss.SandwichFit]:
        def run() -> ss.SandwichFit:
            fit = ss.sample(case.path, data, **(arguments | changes))
            fit.summary(), fit.to_arviz()
            return fit

        seconds, fit = bench.time(run)
        return Timing(work, str(case), seconds, baseline, **_quality(fit, plain)), fit

    with tempfile.TemporaryDirectory() as folder:
        baseline, (plain, _) = bench.time(lambda: _plain(model, data, folder, arguments))
        timing, fit = ours(work)
        yield timing
        if work == "log_lik":
            more, _ = bench.time(lambda: fit.to_arviz(adjusted=False).load())
            yield replace(timing, work="in_memory", ours=timing.ours + more)
        if "iter_warmup" in arguments and case.program != "multilevel":
            yield ours("own_warmup", iter_warmup=None)[0]
        if case.rows >= 10_000:
            seconds, _ = bench.time(lambda: ss.adjust(plain, case.path, data, show_progress=False).summary())
            kind = "adjust_multilevel" if case.program == "multilevel" else "adjust"
            yield Timing(kind, str(case), seconds, baseline)


def _quality(fit: ss.SandwichFit, plain: cmdstanpy.CmdStanMCMC) -> dict[str, Any]:
    names = fit.record.variables.parameters
    columns = [i for i, column in enumerate(plain.column_names) if column.partition("[")[0] in names]
    sides = fit.columns(fit.posterior, names), plain.draws()[:, :, columns].swapaxes(0, 1)
    divergences = fit.sample_stats["divergent__"].sum(), plain.divergences.sum()
    # R-hat's chance excess over 1 goes as the inverse of the chains' length.
    limit = 1 + 0.01 * 1000 / sides[0].shape[1]
    return {
        "bulk": tuple(float(ess_bulk(side).min()) for side in sides),
        "tail": tuple(float(ess_tail(side).min()) for side in sides),
        "unconverged": tuple(
            bool(r_hat_and_ess(side)[0].max() > limit or count)
            for side, count in zip(sides, divergences, strict=True)
        ),
    }


def comparing(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, arguments = case.data(), bench.arguments(case, seed)
    paths = {name: Case(name, case.rows).path for name in ("glm_log_lik", "negative_binomial_log_lik")}
    models = {name: stock_model(path) for name, path in paths.items()}
    with tempfile.TemporaryDirectory() as folder:
        baseline, _ = bench.time(
            lambda: arviz_stats.compare({n: _plain(m, data, folder, arguments)[1] for n, m in models.items()})
        )
    seconds, _ = bench.time(
        lambda: ss.compare({n: ss.sample(p, data, **arguments) for n, p in paths.items()})
    )
    yield Timing(work, f"Poisson and negative binomial, {str(case).partition(', ')[2]}", seconds, baseline)


def optimizing(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, model = case.data(), stock_model(case.path)
    baseline, _ = bench.time(lambda: model.optimize(data, seed=seed, require_converged=False))
    seconds, _ = bench.time(lambda: ss.optimize(case.path, data, seed=seed, show_progress=False).summary())
    yield Timing(work, str(case), seconds, baseline)


def bootstrapping(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, model = case.data(), stock_model(case.path)
    twenty, _ = bench.time(lambda: [model.optimize(data, seed=i, require_converged=False) for i in range(20)])
    seconds, _ = bench.time(lambda: ss.bootstrap(case.path, data, draws=1000, seed=seed, show_progress=False))
    yield Timing(work, str(case), seconds, 50 * twenty)


def building(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    """Our side is a first `ss.optimize`, so it includes the analysis of the program and one small fit."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "new.stan")
        path.write_text(case.path.read_text().replace("beta", f"beta_{uuid.uuid4().hex[:8]}"))
        baseline, _ = bench.time(lambda: cmdstanpy.CmdStanModel(stan_file=path))
        seconds, _ = bench.time(lambda: ss.optimize(path, case.data()))
    yield Timing(work, case.program, seconds, baseline)


def starting(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    def run(*command: str) -> float:
        return bench.time(lambda: subprocess.run(command, check=True, capture_output=True))[0]

    baseline = run(sys.executable, "-c", "import cmdstanpy")
    yield Timing(work, "import sandwich_stan", run(sys.executable, "-c", "import sandwich_stan"), baseline)
    yield Timing(work, "sandwich-stan --help", run(COMMAND, "--help"), baseline)


def from_the_shell(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    """Whole processes, imports included, on data in a file."""
    with tempfile.TemporaryDirectory() as folder:
        data = str(Path(folder, "data.json"))
        cmdstanpy.write_stan_json(data, case.data())
        script = (
            "import sys, arviz_base, arviz_stats, cmdstanpy\n"
            "model = cmdstanpy.CmdStanModel(exe_file=sys.argv[1])\n"
            f"fit = model.sample(sys.argv[2], chains={bench.chains}, seed={seed}, show_progress=False)\n"
            "print(arviz_stats.summary(arviz_base.from_cmdstanpy(fit)))"
        )
        commands = (
            [sys.executable, "-c", script, str(stock_model(case.path).exe_file), data],
            [COMMAND, "sample", str(case.path), data, f"--chains={bench.chains}", f"--seed={seed}"],
        )
        baseline, seconds = (
            bench.time(lambda c=c: subprocess.run(c, check=True, capture_output=True))[0] for c in commands
        )
    yield Timing(work, str(case), seconds, baseline)


def warm_up(bench: Bench, cases: list[Case]) -> None:
    """Compile both sides and import everything, so that no timing includes either."""
    for program in dict.fromkeys(case.program for case in cases):
        case = Case(program, 1000)
        quick = {"chains": 1, "iter_warmup": 100, "iter_sampling": 100, "seed": 1, "show_progress": False}
        with tempfile.TemporaryDirectory() as folder:
            _plain(stock_model(case.path), case.data(), folder, quick)
        ss.sample(case.path, case.data(), **quick).to_arviz()


def _plain(
    model: cmdstanpy.CmdStanModel, data: dict[str, Any], folder: str, arguments: dict[str, Any]
) -> tuple[cmdstanpy.CmdStanMCMC, Any]:
    fit = model.sample(data, output_dir=folder, **arguments)
    has_log_lik = "log_lik" in fit.metadata.stan_vars
    return fit, arviz_base.from_cmdstanpy(fit, log_likelihood="log_lik" if has_log_lik else None)
