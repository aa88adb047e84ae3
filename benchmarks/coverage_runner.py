"""Runs designs through `ss.coverage`, and prints their table. Other studies call `main` with their own."""

import argparse
import re
import time
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import sandwich_stan as ss

HEADINGS = (
    "Design",
    "Parameter",
    "Unadjusted",
    "Textbook",
    "Default",
    "Width / spread",
    "Width / unadjusted",
)


@dataclass(frozen=True)
class Scenario:
    """`scales` names the parameters that are not regression coefficients."""

    name: str
    program: Any
    simulate: Callable[[np.random.Generator], Mapping[str, Any]]
    options: Mapping[str, Any] = field(default_factory=dict)
    truth: Mapping[str, Any] | None = None
    replications: int = 400
    scales: tuple[str, ...] = ("sigma",)
    sampler: Mapping[str, Any] = field(default_factory=dict)


def run(scenario: Scenario, arguments: argparse.Namespace, executor: ThreadPoolExecutor | None) -> Any:
    checkpoint = None
    if arguments.checkpoints:
        arguments.checkpoints.mkdir(parents=True, exist_ok=True)
        checkpoint = arguments.checkpoints / (re.sub(r"\W+", "-", scenario.name.lower()) + ".jsonl")
    with warnings.catch_warnings():
        warnings.simplefilter("always", ss.SandwichWarning)
        return ss.coverage(
            scenario.program,
            scenario.simulate,
            scenario.truth,
            arguments.replications or scenario.replications,
            seed=zlib.crc32(scenario.name.encode()),
            executor=executor,
            checkpoint=checkpoint,
            **scenario.options,
            **scenario.sampler,
        )


def table_rows(scenario: Scenario, study: Any) -> list[str]:
    """Coverage in percent, and the default's width against the estimate's spread and the unadjusted one."""
    summary, lines = study.summary(), []
    for label in study.truth.index:
        rows = summary.loc[label]
        cells = [
            "" if lines else f"{scenario.name} ({study.warned:.0%} warn)",
            f"`{label}`",
            *("-" if np.isnan(share) else f"{100 * share:.1f}" for share in rows["coverage"]),
            f"{rows.loc['default', 'width_over_spread']:.2f}",
            f"{rows.loc['default', 'width'] / rows.loc['unadjusted', 'width']:.3f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def main(scenarios: Sequence[Scenario]) -> None:
    parser = argparse.ArgumentParser(description="Measure the coverage of 95% intervals by simulation.")
    parser.add_argument(
        "--only", default="", help="run the designs whose names match this regular expression"
    )
    parser.add_argument("--replications", type=int, help="in place of each design's own number")
    parser.add_argument(
        "--checkpoints", type=Path, help="a folder in which to save, and from which to resume"
    )
    parser.add_argument("--one-core", action="store_true", help="leave the other cores free")
    arguments = parser.parse_args()

    print(f"| {' | '.join(HEADINGS)} |\n|---|---|{'--:|' * (len(HEADINGS) - 2)}", flush=True)
    began, coefficients = time.perf_counter(), []
    with ThreadPoolExecutor(1) as one_core:
        for scenario in (s for s in scenarios if re.search(arguments.only, s.name)):
            study = run(scenario, arguments, one_core if arguments.one_core else None)
            print("\n".join(table_rows(scenario, study)), flush=True)
            default = study.summary().xs("default", level="method")["coverage"]
            coefficients += [
                x for label, x in default.items() if label.partition("[")[0] not in scenario.scales
            ]
    print(
        f"\nDefault coverage of {len(coefficients)} regression coefficients: mean "
        f"{100 * np.mean(coefficients):.1f}, lowest {100 * min(coefficients):.1f}. Took "
        f"{time.perf_counter() - began:.0f} s."
    )
