import pytest

from sandwich_stan.engine import stanc
from sandwich_stan.engine.failure import StanFailure


def test_an_invalid_program_gets_stancs_message():
    with pytest.raises(StanFailure, match=r"(?s)'program.stan', line 2.*missing"):
        stanc.check("parameters { real x; } // é\nmodel { x ~ normal(missing, 1); }")


def test_undefined_functions_need_leave():
    source = "functions { real f(real x); }"
    stanc.check(source, allow_undefined=True)
    with pytest.raises(StanFailure, match="without specifying a definition"):
        stanc.check(source)


def test_signatures_list_the_library():
    assert "normal_lpdf(real, real, real) => real" in stanc.signatures()
