"""Writes api.md from the docstrings. Run it after changing one: a test checks that the two agree."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import stam
from stam_bench import sweeps

PAGE = Path(__file__).with_name("api.md")


def _signature(name: str, item: Any) -> str:
    if inspect.isclass(item) and not dataclasses.is_dataclass(item):
        return f"{name}({', '.join(getattr(item, '_fields', ()))})"
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(item).parameters.values()]
    return name + str(inspect.Signature(parameters))


def _paragraphs(docstring: str) -> Iterator[str]:
    for block in docstring.split("\n\n"):
        heading, _, body = block.partition("\n")
        if heading == "Args:":
            yield re.sub(r"(?m)^    (\w+):", r"- `\1`:", body).replace("\n        ", "\n  ")
        elif heading == "Example:":
            yield f"```text\n{textwrap.dedent(body)}\n```"
        else:
            yield block.replace("::", ":")


def _section(module: ModuleType) -> Iterator[str]:
    yield f"## {module.__name__}"
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        item = getattr(module, name)
        yield f"### {name}"
        yield f"```text\n{textwrap.fill(_signature(name, item), 100, subsequent_indent='    ')}\n```"
        yield from _paragraphs(inspect.getdoc(item) or "")


def page() -> str:
    head = ["# Reference", "Made from the docstrings by `python docs/make_api.py`."]
    return "\n\n".join([*head, *_section(stam), *_section(sweeps)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
