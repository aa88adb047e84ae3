import numpy as np
import pytest

import sandwich_stan as ss
from sandwich_stan.workflow.program.job import prepare


@pytest.fixture(scope="module")
def angles(programs):
    y = np.random.default_rng(0).vonmises(np.tile([2.5, -0.5], 300), 1.5)
    return programs / "awkward_posterior.stan", {"form": 3, "N": 600, "y": y, "jitter": 0}


def mean_direction(y):
    """The estimate, and its sandwich standard error."""
    angle = np.arctan2(np.sin(y).sum(), np.cos(y).sum())
    return angle, np.linalg.norm(np.sin(y - angle)) / np.cos(y - angle).sum()


def test_the_estimate_of_a_direction_has_the_closed_form(angles):
    table = ss.optimize(*angles, correction="none").summary()
    for index, y in ((2, angles[1]["y"][::2]), (1, angles[1]["y"][1::2])):
        angle, error = mean_direction(y)
        own = table.loc[[f"u[{index},1]", f"u[{index},2]"]]
        np.testing.assert_allclose(own["mle"], [np.cos(angle), np.sin(angle)], rtol=1e-6)
        np.testing.assert_allclose(
            own["se_sandwich"], error * np.abs([np.sin(angle), np.cos(angle)]), rtol=1e-4
        )


@pytest.mark.filterwarnings("ignore:.*transitions diverged")  # Stan's own coordinates make a funnel.
def test_adjusted_directions_stay_on_the_circle_and_have_the_sandwichs_spread(angles):
    fit = ss.sample(*angles, seed=1, chains=2)
    again = ss.adjust(fit.to_arviz(adjusted=False), *angles, seed=1)
    u = fit.stan_variable("u")
    np.testing.assert_allclose(again.stan_variable("u"), u, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(u, axis=2), 1)
    spread = np.arctan2(u[:, 1, 1], u[:, 1, 0]).std()
    assert spread == pytest.approx(mean_direction(angles[1]["y"][::2])[1], rel=0.08)


def test_the_prior_stays_uniform_on_the_circle_and_the_gradient_is_right(angles):
    with prepare(*angles, seed=0).open() as model:
        points, step = np.random.default_rng(0).normal(size=(5, 2)), np.array([1e-6, 0])
        values, gradients = model.log_density(points)
        slopes = (model.log_density(points + step)[0] - model.log_density(points - step)[0]) / 2e-6
        np.testing.assert_allclose(gradients[:, 0], slopes, rtol=1e-5)
        # A uniform angle projects to a Cauchy variable.
        prior = values - model.log_density(points, prior=False)[0]
        assert np.ptp(prior + np.log1p(points**2).sum(axis=1)) < 1e-9
