"""What a user's type checker sees."""

import json
import subprocess
import sys
from pathlib import Path

import stam

PROGRAM = """import optax, stam
right = stam.model_based(stam.stam_auto(total_steps=100), "truncated"), stam.stam(1e-3, mu_dtype="float32")
stam.model_based(optax.sgd(0.1), "trunctaed")
stam.stam(1e-3, beta1=0.9)
stam.stam_auto(total_steps="many")
stam.suboptimality_bound(0.1, [1.0], distance=None)
stam.diagnostics(None).step_sizes
stam.stam_light
"""


def test_pyright_marks_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAM)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(Path(stam.__file__).parents[1])]}))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout)
    errors = {own["range"]["start"]["line"] + 1 for own in report["generalDiagnostics"] if own["severity"] == "error"}
    assert errors == {3, 4, 5, 6, 7, 8}
