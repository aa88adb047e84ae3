"""Write a small file of the current format, and its summary. Run it once for each new format version."""

from pathlib import Path

import numpy as np

import sandwich_stan as ss
from sandwich_stan.results.storage import FORMAT_VERSION

if __name__ == "__main__":
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    data = {"X": np.column_stack([np.ones(40), x]), "y": rng.poisson(rng.gamma(2, np.exp(x / 3)))}
    clinics = np.repeat([f"clinic {k}" for k in range(20)], 2)
    fit = ss.sample("poisson_regression", data, cluster=clinics, chains=2, iter_sampling=50, seed=1)
    stem = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    fit.save(stem.with_suffix(".nc"))
    fit.summary().to_csv(stem.with_suffix(".csv"))
