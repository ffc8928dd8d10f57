"""Running a user's code, so that its errors are reported at their own line."""

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from stam_bench.errors import BenchError
from stam_bench.running.origins import is_users
from stam_bench.sweeps.problem import Problem


@contextlib.contextmanager
def users_fault(doing: str) -> Iterator[None]:
    try:
        yield
    except BenchError, BrokenPipeError:
        raise
    except Exception as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(error.filename or "<", error.lineno)] if isinstance(error, SyntaxError) else []
        own = [f" at {filename}, line {line}" for filename, line in places if is_users(filename)]
        message = (str(error).strip().splitlines() or [""])[0][:400]
        raise BenchError(f"{doing} failed{own[-1] if own else ''}: {type(error).__name__}: {message}") from error


def load_problem(path: Path, name: str) -> tuple[Problem, str]:
    """The `Problem` of this name in a Python file, or that a function of this name returns; and code that gives it."""
    spec = importlib.util.spec_from_file_location(f"stam_problem_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise BenchError(f"There is no file {path}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run, so that it finds its neighbours
    with users_fault(f"Loading {path}"):
        spec.loader.exec_module(module)
        problems = [key for key, value in vars(module).items() if isinstance(value, Problem)]
        if not name and len(problems) == 1:
            (name,) = problems
        if not hasattr(module, name):
            hint = f"Its Problems: {', '.join(problems)}." if problems else "It defines no Problem."
            raise BenchError(f"{path} has no {name!r}. {hint}" if name else f"Write {path}:NAME. {hint}")
        found = getattr(module, name)
        found, code = (found(), f"{name}()") if callable(found) else (found, name)
    if not isinstance(found, Problem):
        raise BenchError(f"{name} in {path} is a {type(found).__name__}, not a stam_bench.sweeps.Problem.")
    return found, code
