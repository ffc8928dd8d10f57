"""Imports run one way. A folder may import those in the rows above it, and nothing beside or below it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = [
    ["_arrays"],
    ["_rules"],
    ["_shared"],
    ["_stam", "_loss", "_auto"],
    ["_upgrade", "_diagnostics"],
    ["__init__"],
    ["keras"],
]
BENCH = [
    ["errors", "runs", "__init__"],
    ["optimizers"],
    ["storage"],
    ["running"],
    ["experiments"],
    ["analysis"],
    ["report"],
    ["sweeps", "speed"],
    ["command"],
    ["__main__"],
]
PACKAGES = {
    "stam": (ROOT / "stam", set()),
    "stam_models": (ROOT / "models/stam_models", set()),
    "stam_tasks": (ROOT / "tasks/stam_tasks", {"stam_models"}),
    "stam_bench": (ROOT / "bench/stam_bench", {"stam", "stam_models", "stam_tasks"}),
}


def imports(folder):
    """Each file's first part below the folder, with every dotted name that it imports."""
    for path in folder.rglob("*.py"):
        room = path.relative_to(folder).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((room, prefix + alias.name) for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_packages(package):
    folder, allowed = PACKAGES[package]
    assert {name.split(".")[0] for _, name in imports(folder)} & set(PACKAGES) <= allowed | {package}


@pytest.mark.parametrize(("package", "rows"), [("stam", LIBRARY), ("stam_bench", BENCH)])
def test_folders(package, rows):
    height = {room: place for place, row in enumerate(rows) for room in row}
    pairs = {
        (room, name.split(".")[1]) for room, name in imports(PACKAGES[package][0]) if name.startswith(f"{package}.")
    }
    pairs -= {("__init__", "keras")}  # for type checkers only
    assert {(room, other) for room, other in pairs if room != other and height[other] >= height[room]} == set()


def test_the_rules_know_no_tricks_for_xla_and_the_analysis_runs_nothing():
    assert not [name for _, name in imports(ROOT / "stam/_rules") if "xla" in name]
    assert not [name for _, name in imports(ROOT / "bench/stam_bench/analysis") if ".running." in name]


def test_the_bench_uses_only_the_librarys_public_names():
    assert not [name for _, name in imports(PACKAGES["stam_bench"][0]) if name.startswith("stam._")]
