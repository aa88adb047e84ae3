import numpy as np
import pandas as pd

from sandwich_stan.reporting.verdicts import adjustment_verdict, bootstrap_verdict, tempering_verdict


def table(**ratios):
    return pd.DataFrame({"ratio": ratios})


def test_adjustment_names_each_direction_worst_first():
    verdict = adjustment_verdict(table(a=2.0, b=3.0, c=1.0, d=0.5, constant=np.nan), 0)
    assert "are too narrow for b and a: the adjusted ones are 2.0 to 3.0 times" in verdict
    assert "are too wide for d: the adjusted ones are 0.50 times" in verdict


def test_a_gap_that_could_be_chance_is_worded_with_care():
    assert "look too narrow for a" in adjustment_verdict(table(a=1.2, b=1.0), 0)
    assert "agree to within 15%" in adjustment_verdict(table(a=1.1, b=0.9), 0)


def test_warnings_withdraw_the_reassurance():
    assert "use the adjusted intervals" in adjustment_verdict(table(a=2.0), 0)
    doubted = adjustment_verdict(table(a=2.0), 2)
    assert "the 2 warnings" in doubted and "use the adjusted intervals" not in doubted


def test_the_textbook_recipe_gets_no_reassurance():
    verdict = adjustment_verdict(table(a=2.0), 0, "none")
    assert 'correction="none" can leave' in verdict and "use the adjusted intervals" not in verdict


def test_model_based_parameters_do_not_count():
    assert "agree" in adjustment_verdict(table(a=1.0, b=4.0).assign(model_based=[False, True]), 0)


def test_no_agreement_is_claimed_where_nothing_is_calibrated():
    verdict = adjustment_verdict(table(a=np.nan, b=1.0).assign(model_based=[False, True]), 0)
    assert verdict == "No interval here is calibrated."


def test_tempering_says_what_one_scalar_left_wrong():
    verdict = tempering_verdict(table(a=0.5, b=2.0, c=1.0), 0, 0.25)
    assert (
        "eta = 0.25" in verdict and "too narrow for a (0.50" in verdict and "too wide for b (2.0" in verdict
    )


def test_tempering_blames_the_rate_where_another_would_do():
    assert "A larger eta" in tempering_verdict(table(a=3.0), 0, 0.1)
    assert "A smaller eta" in tempering_verdict(table(a=0.5, b=0.55), 0, 1)
    assert "cannot suit every" in tempering_verdict(table(a=0.4, b=0.8), 0, 1)


def test_bootstrap_counts_failures():
    assert bootstrap_verdict(table(a=1.0), 0, 7).startswith("7 of the refits failed")
    assert "For b the bootstrap's spread is 1.40" in bootstrap_verdict(table(a=1.0, b=1.4), 0, 0)
