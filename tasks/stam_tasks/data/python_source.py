"""The source of Python's standard library: some ten million bytes of text that need no download."""

import sysconfig
from pathlib import Path

import numpy as np

from stam_tasks.data.files import DataError

BYTES = 256
# Other people's packages, tests that many installations leave out, and tables of characters.
_LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}


def load_python_source(at_least: int) -> np.ndarray:
    """The bytes of its modules, in the order of their paths. They differ between versions of Python."""
    root = Path(sysconfig.get_path("stdlib"))
    modules = sorted(path for path in root.rglob("*.py") if _LEFT_OUT.isdisjoint(path.relative_to(root).parts))
    source = b"".join(path.read_bytes() for path in modules)
    if len(source) < at_least:
        raise DataError(
            f"This task reads {at_least:,} bytes of the standard library's source, but {root} has {len(source):,}. "
            "Use a Python that keeps its .py files there."
        )
    return np.frombuffer(source, np.uint8).astype(np.int32)
