import pytest
from scipy import stats

from sandwich_stan.stats.normalisation import total_mass


@pytest.mark.parametrize(
    ("density", "at", "scale"),
    [
        (stats.norm(5, 0.01), 5.02, 5),
        (stats.lognorm(1.5), 10, 9),
        (stats.gamma(0.5), 0.3, 1),
        (stats.t(1), 1, 5),
    ],
)
def test_densities_integrate_to_one(density, at, scale):
    assert total_mass(density.logpdf, at, scale) == pytest.approx(1, abs=0.005)
