"""The tests that ship inside Optax, run with our optimizers in the place of `optax.adamw`."""

import contextlib
import itertools
import runpy
import unittest
from unittest import mock

import pytest
from absl.testing import absltest, parameterized
from optax._src import alias

import stam

pytestmark = pytest.mark.lenient
SUITES = {"alias": "optax._src.alias_test", "contrib": "optax.contrib._common_test"}
RATES = {stam.stam: 1e-2, stam.stam_lite: 1e-2}


class Strict(absltest.TestCase):
    """The `self` of Optax's tests, whose subtests raise at once rather than report to a runner."""

    def subTest(self, *args, **kwargs):
        return contextlib.nullcontext()


def _grids(module):
    """Each test of a module that is parametrised over optimizers, with the grid of its other parameters."""
    found = []

    def product(*tables, **grid):
        def record(test):
            columns = {column for table in tables for row in table for column in row} | set(grid)
            if "opt_name" in columns:
                found.append((test, columns, {name: grid[name] for name in grid if name != "opt_name"}))
            return test

        return record

    with mock.patch.object(parameterized, "product", product):
        runpy.run_module(module)
    assert len(found) >= 6, f"{module} no longer lists its optimizers with parameterized.product"
    return found


def _cases():
    for suite, module in SUITES.items():
        for (test, columns, grid), (factory, rate) in itertools.product(_grids(module), RATES.items()):
            ours = {"opt_name": "adamw", "opt_kwargs": {"learning_rate": rate}}
            for values in itertools.product(*grid.values()):
                arguments = {column: ours.get(column) for column in columns} | dict(zip(grid, values, strict=True))
                parts = (factory, suite, test, *values)
                name = "-".join(getattr(part, "__name__", str(part)) for part in parts)
                yield pytest.param(factory, test, arguments, id=name)


CASES = list(_cases())


@pytest.mark.parametrize(("factory", "test", "arguments"), CASES)
def test_optax(factory, test, arguments, monkeypatch):
    spy = mock.create_autospec(factory, side_effect=factory)
    monkeypatch.setattr(alias, "adamw", spy)
    try:
        test(Strict(), **arguments)
    except unittest.SkipTest as skip:
        pytest.fail(f"Optax skipped the test: {skip}")
    assert spy.called


def test_a_failure_inside_a_subtest_surfaces(monkeypatch):
    factory, test, arguments = next(case.values for case in CASES if "test_optimization" in case.id)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        test_optax(factory, test, arguments | {"opt_kwargs": {"learning_rate": 0.0}}, monkeypatch)
