"""Fits at the same moment, and fits one after another."""

import gc
import json
import subprocess
import sys
import tempfile
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

import sandwich_stan as ss

PROGRAM = "data { int N; vector[N] y; } parameters { real mu; } model { y ~ normal(mu, 1); }"
FIT = """
import sandwich_stan as ss
fit = ss.sample("new.stan", "data.json", chains=2, seed=1, show_progress=False)
print(fit.summary().loc["mu", "mean"])
"""
Y = np.random.default_rng(1).normal(3, 1, 500)


def test_eight_processes_build_and_fit_one_new_program_at_once(empty_cache, tmp_path):
    folder = tmp_path / "my models"
    folder.mkdir()
    (folder / "new.stan").write_text(PROGRAM)
    (folder / "data.json").write_text(json.dumps({"N": len(Y), "y": Y.tolist()}))
    command, pipes = [sys.executable, "-c", FIT], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen(command, cwd=folder, text=True, **pipes) for _ in range(8)]
    means, messages = zip(*[process.communicate() for process in processes], strict=True)
    assert [process.returncode for process in processes] == [0] * 8, messages
    assert len(set(means)) == 1
    assert float(means[0]) == pytest.approx(Y.mean(), abs=0.01)
    assert "".join(messages).count("Compiling the program") == 1
    assert {path.name for path in folder.iterdir()} == {"new.stan", "data.json"}


@pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")
def test_many_fits_leak_no_processes_files_or_memory(tmp_path, monkeypatch):
    def fit(seeds):
        for seed in seeds:
            ss.sample("normal_location", {"y": Y}, chains=2, seed=seed, show_progress=False).summary()

    def held():
        process = psutil.Process()
        return process.children(), process.num_fds(), threading.active_count(), sorted(tmp_path.rglob("*"))

    fit([0])  # loads what is imported late
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.collect()
    before = held()
    tracemalloc.start()
    try:
        fit(range(1, 21))
        assert held() == before  # without the garbage collector's help
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 20 * 16_000  # what each fit's draws alone take
    finally:
        tracemalloc.stop()
