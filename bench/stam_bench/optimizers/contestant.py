"""An optimizer as the runner sees it."""

from collections.abc import Callable
from typing import NamedTuple

import optax
from jaxtyping import PyTree

from stam_bench.runs import Run


class Contestant(NamedTuple):
    label: str
    build: Callable[..., optax.GradientTransformation]
    reads: tuple[str, ...] = ("learning_rate",)
    """The hyperparameters that it is given. Runs that differ only in others are computed once."""
    calls_loss: bool = False
    """Whether `update` needs the loss as a function, which ties its compiled form to the task."""
    schedule: Callable[[float], optax.Schedule] = optax.constant_schedule
    """The nominal rate at each step, given the setting's."""
    knows_length: bool = False
    """Whether it is also given `total_steps`."""
    takes_horizon: bool = False
    """Likewise, but `total_steps` is `None` on a stream, which has no end."""
    evaluated: Callable[[PyTree, PyTree], PyTree] | None = None
    """From the state and the parameters to those to score, if they differ."""
    shardable: bool = True
    """Whether its runs may be spread over devices by `shard_map`."""
    code: str = ""
    """A line that builds it, with `{rate}`, `{steps}` and `{warm_up}` to fill in."""
    takes_b2: bool = False
    """Whether a sweep's search may give it a β₂."""
    b1_code: str = ""
    """How that line takes a β₁, if not as `b1={0}`."""
    identity: str | None = None
    """Tells a user's optimizer from another of the same name."""
    stretch: int = 1
    """It is given this multiple of the task's steps."""

    @property
    def has_rate(self) -> bool:
        return "learning_rate" in self.reads

    def length(self, steps: int, is_stream: bool) -> dict[str, int | None]:
        """What it is told of the run's length."""
        if self.takes_horizon:
            return {"total_steps": None if is_stream else steps}
        return {"total_steps": steps} if self.knows_length else {}

    def setting(self, run: Run) -> dict[str, float]:
        """The hyperparameters of a run that reach the optimizer."""
        return {name: value for name in self.reads if (value := getattr(run, name)) is not None}
