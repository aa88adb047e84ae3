"""Refusals of programs and options that come before any compile."""

import pytest

import sandwich_stan as ss
from sandwich_stan.errors import OptionError, ProgramError


@pytest.mark.parametrize(
    "options", [{"include_paths": 3}, {"user_header": 3}, {"likelihood": []}, {"likelihood": 1.5}]
)
def test_options_of_the_wrong_kind(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        ss.explain("normal_location", {"y": [1.0, 2.0]}, **options)


@pytest.mark.parametrize(
    "statement", ["real x[3];", "real x; x <- 1;", "# a comment", "increment_log_prob(-mu);"]
)
def test_removed_syntax_gets_stancs_message_and_the_way_to_update(tmp_path, statement):
    path = tmp_path / "old.stan"
    path.write_text(f"parameters {{ real mu; }}\nmodel {{\n{statement}\n}}")
    with pytest.raises(ProgramError, match=r"old.stan, line 3(.|\n)*--print-canonical"):
        ss.explain(path, {})
