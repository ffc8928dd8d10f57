import runpy
from pathlib import Path


def test_the_reference_is_that_of_the_docstrings():
    maker = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run python docs/make_api.py"
