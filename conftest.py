"""Settings shared by the proofs and the tests."""

import os

import jax
import pytest
from hypothesis import HealthCheck, settings

# The tests' programs are tiny and many, so compiling them well would take longer than running them badly.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that workers can share a GPU
os.environ["KERAS_BACKEND"] = "jax"
jax.config.update("jax_num_cpu_devices", 4)

# Seeded and quick. Compilation makes a first example slow, so there is no deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _compile_each_program_once(tmp_path_factory):
    """Many tests build the same program from new closures, which JAX's cache in memory cannot match."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(autouse=True)
def _strict_promotion(request):
    """The optimizers change no dtype or rank implicitly. Models and tasks do, as users' own will, to add a bias."""
    if request.node.get_closest_marker("lenient") or request.path.parent.name in ("bench", "models", "tasks"):
        yield
        return
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
