"""A tool's declaration and its function agree."""

import inspect
from importlib import import_module

import pytest

from kbvault.tools.registry import TOOLS


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_the_function_takes_exactly_the_declared_arguments_and_has_no_default_of_its_own(tool):
    _call, *parameters = inspect.signature(getattr(import_module(tool.module), tool.name)).parameters.values()
    assert {p.name: (p.annotation, p.default) for p in parameters} == {
        argument.name: (argument.kind, inspect.Parameter.empty) for argument in tool.arguments
    }
