import numpy as np

from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.leave_out import Scoring
from sandwich_stan.stats.vuong import vuong_test


def vuong(one, other):
    design, parts = build_design(len(one.y)), []
    for model in (one, other):
        mle = model.optimum(design, prior=False)
        parts.append((model.terms(mle.point[None])[0], slopes(model.terms, mle.point, mle.basis)))
    return vuong_test(parts[0][0] - parts[1][0], parts[0][1], parts[1][1], Scoring.of(design))


def test_vuongs_test_tells_nested_from_distinct_models(regression):
    rng = np.random.default_rng(4)
    nested, rivals, better = [], [], []
    for _ in range(150):
        x = np.column_stack([np.ones(300), rng.normal(size=(300, 4))])
        y = x[:, 1] + x[:, 2] + 2 * rng.normal(size=300)
        fit = {
            key: regression("squared", x[:, [int(j) for j in key]], y) for key in ("01", "02", "012", "01234")
        }
        nested.append(vuong(fit["01234"], fit["012"]))
        rivals.append(vuong(fit["01"], fit["02"]))
        better.append(vuong(fit["012"], fit["01"]))
    (nested_distinct, nested_test), (rivals_distinct, rivals_test), (_, power) = (
        (np.array(p_values) < 0.05).mean(axis=0) for p_values in (nested, rivals, better)
    )
    assert 0.01 < nested_distinct < 0.1
    assert nested_test < 0.02
    assert rivals_distinct == 1
    assert 0.01 < rivals_test < 0.1
    assert power > 0.95
    assert vuong(fit["01"], fit["01"]) == (1, 1)
