"""Which optimizer, at which learning rate, for your own data or problem."""

from stam_bench.analysis.answer import Answer, Standing
from stam_bench.errors import BenchError
from stam_bench.sweeps.problem import Problem
from stam_bench.sweeps.sweep import sweep

__all__ = ["Answer", "BenchError", "Problem", "Standing", "sweep"]
