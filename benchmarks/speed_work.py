"""Each piece of work that the speed benchmark times, beside its baseline. A call is one alternation."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import arviz_base
import arviz_stats
import cmdstanpy
import numpy as np
from speed_cases import Case, stock_model

import sandwich_stan as ss
from sandwich_stan.stats.convergence import ess_bulk, ess_tail, r_hat_and_ess

COMMAND = str(Path(sys.executable).with_name("sandwich-stan"))
# After a short warmup, plain Stan may be left with a step size at which its chains would take hours.
LONGEST_SHORT_CHAIN = 240


@dataclass(frozen=True)
class Timing:
    """Seconds on each side. For sampling, also each side's smallest ESS and its convergence warnings."""

    work: str
    case: str
    ours: float
    baseline: float
    bulk: tuple[float, float] | None = None
    tail: tuple[float, float] | None = None
    faults: tuple[list[str], list[str]] | None = None
    stopped: bool = False  # The baseline did not finish.


@dataclass(frozen=True)
class Bench:
    chains: int
    cpu_time: bool

    def time(self, work: Callable[[], Any]) -> tuple[float, Any]:
        clock = (lambda: sum(os.times()[:4])) if self.cpu_time else time.perf_counter
        began = clock()
        result = work()
        return clock() - began, result

    def both(
        self, ours: Callable[[], Any], baseline: Callable[[], Any], seed: int
    ) -> list[tuple[float, Any]]:
        """Time both sides. They take turns to go first."""
        order = 1 if seed % 2 == 0 else -1
        return [self.time(work) for work in (ours, baseline)[::order]][::order]

    def arguments(self, case: Case, seed: int) -> dict[str, Any]:
        """The sampler's arguments, the same on both sides."""
        lengths = {"iter_warmup": 200, "iter_sampling": 200} if case.rows >= 100_000 else {}
        return {"chains": self.chains, "seed": seed, "show_progress": False, **lengths}


def sampling(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    """`ss.sample`, and from 10,000 rows `ss.adjust` on the baseline's own fit."""
    data, model, arguments = case.data(), stock_model(case.path), bench.arguments(case, seed)

    def ours(**changes: Any) -> ss.SandwichFit:
        fit = ss.sample(case.path, data, **(arguments | changes))
        fit.summary(), fit.to_arviz()
        return fit

    def theirs() -> cmdstanpy.CmdStanMCMC | None:
        limit = LONGEST_SHORT_CHAIN if "iter_warmup" in arguments else None
        try:
            return _plain(model, data, folder, arguments | {"timeout": limit})[0]
        except TimeoutError:
            return None

    def timed(work: str, seconds: float, fit: ss.SandwichFit) -> Timing:
        quality = {"stopped": True} if plain is None else _quality([(fit, plain)])
        return Timing(work, str(case), seconds, baseline, **quality)

    with tempfile.TemporaryDirectory() as folder:
        (seconds, fit), (baseline, plain) = bench.both(ours, theirs, seed)
        yield timed(work, seconds, fit)
        if work == "log_lik":
            yield timed(
                "in_memory", seconds + bench.time(lambda: fit.to_arviz(adjusted=False).load())[0], fit
            )
        if "iter_warmup" in arguments and case.program != "multilevel":
            yield timed("own_warmup", *bench.time(lambda: ours(iter_warmup=None)))
        if case.rows >= 10_000 and plain is not None:
            seconds, _ = bench.time(lambda: ss.adjust(plain, case.path, data, show_progress=False).summary())
            kind = "adjust_multilevel" if case.program == "multilevel" else "adjust"
            yield Timing(kind, str(case), seconds, baseline)


def _quality(pairs: list[tuple[ss.SandwichFit, cmdstanpy.CmdStanMCMC]]) -> dict[str, Any]:
    """Each side's smallest ESS and its warnings, over the parameters of all its fits."""
    ours, theirs = [], []
    for fit, plain in pairs:
        names = fit.record.variables.parameters
        columns = [i for i, column in enumerate(plain.column_names) if column.partition("[")[0] in names]
        ours.append((fit.columns(fit.posterior, names), fit.sample_stats))
        stats = {name: values.T for name, values in plain.method_variables().items()}
        theirs.append((plain.draws()[:, :, columns].swapaxes(0, 1), stats))
    return {
        "bulk": tuple(min(float(ess_bulk(draws).min()) for draws, _ in side) for side in (ours, theirs)),
        "tail": tuple(min(float(ess_tail(draws).min()) for draws, _ in side) for side in (ours, theirs)),
        "faults": tuple(sorted({name for fit in side for name in _faults(*fit)}) for side in (ours, theirs)),
    }


def _faults(draws: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
    """The warnings of CmdStan's `diagnose`, and this package's own for R-hat. `stats` are (chain, draw)."""
    r_hat, energy = r_hat_and_ess(draws)[0].max(), stats["energy__"]
    found = {
        "R-hat over 1.01": r_hat > 1.01,
        "R-hat over 1.05": r_hat > 1.05,
        "divergences": stats["divergent__"].any(),
        "tree depth": (stats["treedepth__"] >= 10).any(),
        "low E-BFMI": (np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1)).min() < 0.3,
    }
    return [name for name, present in found.items() if present]


def comparing(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, arguments = case.data(), bench.arguments(case, seed)
    paths = {name: Case(name, case.rows).path for name in ("glm_log_lik", "negative_binomial_log_lik")}
    models = {name: stock_model(path) for name, path in paths.items()}

    def ours() -> list[ss.SandwichFit]:
        fits = {name: ss.sample(path, data, **arguments) for name, path in paths.items()}
        ss.compare(fits)
        return list(fits.values())

    def theirs() -> list[cmdstanpy.CmdStanMCMC]:
        fits = {name: _plain(model, data, f"{folder}/{name}", arguments) for name, model in models.items()}
        arviz_stats.compare({name: tree for name, (_, tree) in fits.items()})
        return [fit for fit, _ in fits.values()]

    with tempfile.TemporaryDirectory() as folder:
        (seconds, fits), (baseline, plain) = bench.both(ours, theirs, seed)
        quality = _quality(list(zip(fits, plain, strict=True)))
    title = f"Poisson and negative binomial, {str(case).partition(', ')[2]}"
    yield Timing(work, title, seconds, baseline, **quality)


def optimizing(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, model = case.data(), stock_model(case.path)
    (seconds, _), (baseline, _) = bench.both(
        lambda: ss.optimize(case.path, data, seed=seed, show_progress=False).summary(),
        lambda: model.optimize(data, seed=seed, require_converged=False),
        seed,
    )
    yield Timing(work, str(case), seconds, baseline)


def bootstrapping(bench: Bench, work: str, case: Case, seed: int) -> Iterator[Timing]:
    data, model = case.data(), stock_model(case.path)
    (seconds, _), (twenty, _) = bench.both(
        lambda: ss.bootstrap(case.path, data, draws=1000, seed=seed, show_progress=False),
        lambda: [model.optimize(data, seed=i, require_converged=False) for i in range(20)],
        seed,
    )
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
