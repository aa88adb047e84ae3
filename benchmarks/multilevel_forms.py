"""Compares the interval widths of a multilevel model's centred and non-centred forms."""

import warnings

import numpy as np
from multilevel_designs import NORMAL, PROGRAM, grouped

import sandwich_stan as ss

GLOBAL = ["beta", "sigma", "tau"]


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
    warnings.simplefilter("ignore", ss.SandwichWarning)
    forms([(50, 5), (20, 500)])
