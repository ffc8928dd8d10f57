"""Every example, and every Python block of the README and the docs, runs."""

import re
import runpy
from pathlib import Path

import optax
import pytest
from models.availability import skip_without

import stam

pytestmark = pytest.mark.lenient
ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.stem != "fine_tune")
LIBRARIES = sorted(ROOT.glob("examples/works_with/with_*.py"))
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out, "an example shows its result"


@pytest.mark.parametrize("example", LIBRARIES, ids=lambda path: path.name)
def test_stam_auto_takes_the_place_of_adam_and_does_better_than_its_default(example):
    names = runpy.run_path(str(example))
    assert names["train"](stam.stam_auto(total_steps=names["STEPS"])) < names["train"](optax.adam(1e-3))


def test_even_a_very_short_fine_tune_lowers_the_held_out_loss():
    names = runpy.run_path(str(ROOT / "examples/fine_tune.py"))
    skip_without(names["NAME"])
    before, after = names["fine_tune"](stam.stam_auto(total_steps=6), steps=6)
    assert after < before - 0.05


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that tracebacks give the page's own lines
        exec(compile(padding + block[1], str(page), "exec"), namespace)
