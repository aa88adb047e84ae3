"""The coverage study's multilevel designs. Run it as a script; `--help` lists its options."""

from functools import partial

from coverage_runner import Scenario, main
from multilevel_designs import (
    BETA,
    CURVE,
    LOGISTIC,
    NORMAL,
    POISSON,
    PROGRAM,
    grouped,
    pseudo_true,
    spline,
    two_factors,
)


def scenario(name, simulate, truth=None):
    """A normal model's pseudo-true coefficients are those that generated the data, whatever the errors."""
    sampler = {"iter_warmup": 100, "iter_sampling": 500}
    scales = ("sigma", "tau", "curve")
    return Scenario(name, PROGRAM, simulate, {}, {"beta": BETA} | (truth or {}), 200, scales, sampler)


def normal(name, groups, size, truth=None, **omitted):
    simulate = partial(grouped, family=NORMAL, groups=groups, size=size, **omitted)
    return scenario(f"Normal, {name}, {groups} groups of {size}", simulate, truth)


def discrete(name, family, groups, size, **omitted):
    simulate = partial(grouped, family=family, groups=groups, size=size, **omitted)
    return scenario(f"{name}, {groups} groups of {size}", simulate, pseudo_true(simulate))


if __name__ == "__main__":
    main(
        [
            normal("right model", 15, 10, {"sigma": [1.0], "tau": [0.7]}),
            normal("omitted slopes, centred", 30, 10, slopes=0.7, centred=True),
            normal("skewed effects of unequal spread", 50, 4, skew=True, spread=True),
            discrete("Logistic, omitted slopes", LOGISTIC, 30, 12, slopes=1.2),
            discrete("Poisson, omitted slopes", POISSON, 20, 8, slopes=0.3),
            discrete("Poisson, overdispersed, skewed effects", POISSON, 100, 2, skew=True, frailty=0.5),
            scenario("Nested, omitted slopes, 60 groups in 20", partial(two_factors, nested=True)),
            scenario("Crossed, omitted slopes, 16 by 15", partial(two_factors, nested=False)),
            scenario("Spline and 25 groups, omitted slopes", partial(spline, groups=25), {"curve": CURVE}),
            scenario("Spline, heteroskedastic, 200 rows", partial(spline, groups=0), {"curve": CURVE}),
        ]
    )
