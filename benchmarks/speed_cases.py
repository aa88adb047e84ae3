"""The speed benchmark's programs and data, and plain CmdStanPy's builds of those programs."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
from scipy.special import expit

from sandwich_stan.cache import cache_folder
from sandwich_stan.engine.toolchain import find_toolchain

PROGRAMS = Path(__file__).with_name("speed_programs")
# Rows, and the number of parameters of a single-level program.
SIZES = {1_000: 5, 10_000: 20, 100_000: 50, 1_000_000: 20}
# Between covariates i and j the correlation is this to the power |i - j|.
CORRELATION = 0.9
_OTHER_PARAMETERS = {"mixture": 4, "ordinal": 3, "multilevel": 3, "negative_binomial": 2, "robust": 3}


@dataclass(frozen=True)
class Case:
    program: str
    rows: int
    correlated: bool = False
    parameters: int | None = None

    def __str__(self) -> str:
        size = self.parameters or SIZES[self.rows]
        return f"{self.program}, {self.rows:,} x {size}{', correlated' if self.correlated else ''}"

    @property
    def path(self) -> Path:
        return PROGRAMS / f"{self.program}.stan"

    def data(self) -> dict[str, Any]:
        rng, rows = np.random.default_rng(self.rows), self.rows
        columns = (self.parameters or SIZES[rows]) - _OTHER_PARAMETERS.get(self.program, 1)
        x = rng.standard_normal((rows, columns))
        for column in range(1, columns if self.correlated else 0):
            x[:, column] = CORRELATION * x[:, column - 1] + np.sqrt(1 - CORRELATION**2) * x[:, column]
        eta = x @ rng.standard_normal(columns)
        eta *= 0.5 / eta.std()
        return {"N": rows, "K": columns, "X": x, **self._outcome(eta, rng)}

    def _outcome(self, eta: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        rows = len(eta)
        match self.program:
            case "loop":
                return {"y": rng.binomial(1, expit(eta - 0.3))}
            case "mixture":
                return {"y": eta + rng.choice([-1.5, 1.5], rows, p=[0.4, 0.6]) + rng.standard_normal(rows)}
            case "ordinal":
                return {"y": 1 + np.searchsorted([-1, 0, 1], eta + rng.logistic(size=rows))}
            case "robust":
                return {"y": 1 + eta + rng.standard_t(4, rows)}
            case "multilevel":
                groups = max(50, rows // 50 if rows <= 10_000 else rows // 200)
                group = np.arange(rows) % groups
                y = eta + rng.normal(1, 0.5, groups)[group] + rng.standard_normal(rows)
                return {"G": groups, "group": group + 1, "y": y}
        return {"y": rng.poisson(np.exp(0.5 + eta) * rng.gamma(2, 0.5, rows))}


def use_stock_cmdstan() -> None:
    """Point CmdStanPy at the CmdStan that the package uses, as an activated conda environment would."""
    toolchain = find_toolchain()
    os.environ.update(toolchain.variables)
    cmdstanpy.set_cmdstan_path(str(toolchain.cmdstan))


def stock_model(program: Path) -> cmdstanpy.CmdStanModel:
    """CmdStanPy's own build. It writes beside the source, so it is given a copy in the cache."""
    key = hashlib.sha256(program.read_bytes() + str(find_toolchain().cmdstan).encode()).hexdigest()[:16]
    copy = cache_folder() / "speed-baselines" / key / program.name
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(program, copy)
    return cmdstanpy.CmdStanModel(stan_file=copy)
