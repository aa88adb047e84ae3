"""Times the adjustment of a multilevel fit beside plain sampling, and compares the two forms' widths."""

import argparse
import logging
import time
import warnings

import cmdstanpy
import numpy as np
from multilevel_designs import NORMAL, PROGRAM, grouped

import sandwich_stan as ss
from sandwich_stan.workflow.program.job import prepare

GLOBAL = ["beta", "sigma", "tau"]


def timing(repeats):
    """`ss.adjust` as a whole: reading the program and the draws, finding the groups, and adjusting."""
    print("| Form | Sampling, s | Adjusting, s | Ratio |\n|---|--:|--:|--:|")
    for centred in (True, False):
        data = grouped(np.random.default_rng(1), NORMAL, 200, 50, slopes=0.3, centred=centred)
        # By default the derived program runs the model block as written, so this saves a second compile.
        job = prepare(PROGRAM, data, seed=1)
        plain = cmdstanpy.CmdStanModel(exe_file=job.build.executable)
        seconds = []
        for seed in range(repeats):
            began = time.perf_counter()
            draws = plain.sample(job.stan_data(), chains=4, parallel_chains=2, seed=seed, show_progress=False)
            sampled = time.perf_counter()
            ss.adjust(draws, PROGRAM, data, seed=seed)
            seconds.append((sampled - began, time.perf_counter() - sampled))
        sampling, adjusting = np.median(seconds, axis=0)
        form = "Centred" if centred else "Non-centred"
        print(f"| {form} | {sampling:.1f} | {adjusting:.1f} | {adjusting / sampling:.2f} |", flush=True)


def forms(designs):
    print("| Design | Non-centred width / centred width, for beta[1..3], sigma and tau |\n|---|---|")
    for groups, size in designs:
        widths = []
        for centred in (True, False):
            data = grouped(np.random.default_rng(1), NORMAL, groups, size, centred=centred)
            table = ss.sample(PROGRAM, data, seed=1, show_progress=False).summary(var_names=GLOBAL)
            widths.append(table["upper"] - table["lower"])
        ratios = ", ".join(f"{ratio:.2f}" for ratio in widths[1] / widths[0])
        print(f"| {groups} groups of {size} | {ratios} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["timing", "forms"])
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    arguments = parser.parse_args()
    logging.getLogger("cmdstanpy").disabled = True
    warnings.simplefilter("ignore", ss.SandwichWarning)
    timing(arguments.repeats) if arguments.table == "timing" else forms([(50, 5), (20, 500)])
