"""The examples in the public docstrings run, and print what they show."""

import doctest

import pytest

import stam

DOCSTRINGS = {name: getattr(stam, name).__doc__ or "" for name in stam.__all__}
DOCSTRINGS["scalars"] = stam.Diagnostics.scalars.__doc__


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
@pytest.mark.lenient
def test_example(name):
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], {}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
