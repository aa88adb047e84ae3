import numpy as np
import pytest

from sandwich_stan.workflow.checks.new_data import carry_design
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.options import Options


@pytest.fixture(scope="module")
def model():
    """A model that holds 60 new rows."""
    rows = np.arange(60)
    data = {"y": np.random.default_rng(1).normal(size=60), "firm": rows % 10, "year": rows // 10}
    with prepare("normal_location", data, seed=1).open() as opened:
        yield opened


def test_the_fits_labels_are_never_put_on_as_many_new_rows(model):
    design, (doubt,) = carry_design(model, Options(cluster=[f"clinic {k % 12}" for k in range(60)]))
    assert design.units == 60
    assert "taken as independent" in doubt


@pytest.mark.parametrize(
    ("options", "phrase"), [({"cluster": ["firm", "year"]}, "firm"), ({"lags": np.int64(2)}, "2 lags")]
)
def test_keys_and_counts_carry_over(model, options, phrase):
    design, doubts = carry_design(model, Options(**options))
    assert phrase in design.description
    assert doubts == []
