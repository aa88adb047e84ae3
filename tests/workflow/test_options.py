"""What all the calls share."""

import inspect
from dataclasses import fields

import pytest

import sandwich_stan as ss
from sandwich_stan.errors import OptionError
from sandwich_stan.workflow.running.options import Options

SHARED = {field.name: field.default for field in fields(Options)} | dict.fromkeys(
    ["likelihood", "include_paths", "user_header", "seed"]
)
DATA = {"y": [1.0, 2.0, 3.0, 5.0] * 9}


@pytest.mark.parametrize("call", [ss.sample, ss.adjust, ss.optimize, ss.temper, ss.bootstrap])
def test_each_call_has_the_shared_keywords_and_defaults(call):
    parameters = inspect.signature(call).parameters
    assert {name: parameters[name].default for name in SHARED} == SHARED
    assert {parameters[name].kind for name in SHARED} == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("call", [ss.sample, ss.optimize])
@pytest.mark.parametrize("inits", [object(), {"theta": object()}, "no such file", -1])
def test_inits_of_the_wrong_kind_are_refused(call, inits):
    with pytest.raises(OptionError):
        call("normal_location", DATA, inits=inits)
