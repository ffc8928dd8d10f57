"""The state of `stam_auto`."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Inexact, Int, PyTree

from stam._auto.matrices import Roots


class AutoState(NamedTuple):
    """State of `stam_auto`. Its layout is a stored format: see docs/checkpoints.md.

    Tensors are numbered in the order of the trainable leaves. A stacked leaf holds several in a row.
    """

    format: Int[Array, ""]
    """The number of this layout, which `upgrade_state` reads."""
    count: Int[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    """Steps taken. One that was skipped does not count."""
    skipped_steps: Int[Array, ""]
    """Updates whose gradient or loss was not finite."""
    reverted_steps: Int[Array, ""]
    """Steps that were taken back."""
    failures: Int[Array, ""]
    """How many of the latest updates in a row were skipped."""
    mu: PyTree
    """The momentum of the whitened gradients, like the parameters."""
    whitened: PyTree
    """Like the parameters: the latest whitened gradient before its gain, with what clipping changed folded in.

    With `mu`, it gives the latest direction, so that a step can be taken back.
    """
    guesses: Inexact[Array, "columns rank"]
    """The leading singular vectors of each direction that is clipped, with a row for each column of its matrix."""
    observed: Int[Array, ""]
    """How many gradients the whitening has seen."""
    power: Float[Array, " tensors"]
    """The average of each gradient's mean square."""
    line_power: Float[Array, " lines"]
    """The same for each leaf's rows, and then its columns."""
    roots: tuple[Roots, ...] | Array
    """For each trainable leaf, the roots of its rows' and its columns' blocks, or `None` for a side without any."""
    whitened_power: Float[Array, " tensors"]
    """The average of each whitened gradient's mean square, before its gain."""
    magnitude: Float[Array, " tensors"]
    """The average of each gradient's root mean square."""
    latest_size: Float[Array, " tensors"]
    """The root mean square of each tensor's last few gradients."""
    brief_size: Float[Array, " tensors"]
    """A short average of each gradient's root mean square."""
    brief_power: Float[Array, " tensors"]
    """The same average of its mean square."""
    peak_size: Float[Array, " tensors"]
    """The largest that `brief_size` has been for more than an odd batch, apart from a steep first descent."""
    recent: Inexact[Array, "tensors sample"]
    """A short average of a sample of each whitened gradient, plus its decay."""
    recent_power: Float[Array, " tensors"]
    """The same average of that sample's mean square."""
    swing: Float[Array, " tensors"]
    """An average of how far each such sample opposed `recent`."""
    chatter: Float[Array, " tensors"]
    """An average of how much shorter `recent` is than noise would leave it: at most 1."""
    trend: Inexact[Array, "tensors sample"]
    """A long average of that sample."""
    trend_noise: Float[Array, " tensors"]
    """The mean square that `trend` would have if the gradients were independent."""
    usual_slope: Float[Array, " tensors"]
    """The average size of the gradient's inner product with the weights, for each element."""
    pull: Float[Array, " tensors"]
    """A short average of that product over its usual size: positive if shorter weights would do better."""
    stretch: Float[Array, " tensors"]
    """An average of that product's sign: 1 if every batch asks for longer weights."""
    alignment: Float[Array, " tensors"]
    """The same average of the cosine between the weights and the way down."""
    scale: Float[Array, " tensors"]
    """Each tensor's unit of length; 0 until the first step has measured it."""
    least_size: Float[Array, " tensors"]
    """A tensor's step is limited as if it were at least this large."""
    fan: Float[Array, " tensors"]
    """How many of a tensor's elements act together."""
    reach_share: Float[Array, " tensors"]
    """The share of its prior that a tensor gets: below 1 if it had been trained before."""
    log_rate: Float[Array, " tensors"]
    """The logarithm of each rate over its prior."""
    beta1: Float[Array, ""]
    """The latest β₁."""
    beta1_product: Float[Array, ""]
    """The product of every β₁ so far."""
    gain: Float[Array, " tensors"]
    """What brought `whitened` to a mean square of about 1."""
    momentum_share: Float[Array, " tensors"]
    """The momentum's share of the direction in the latest step."""
    rate: Float[Array, " tensors"]
    """The rate of the latest step that was taken."""
    restraint: Float[Array, " tensors"]
    """The rule's own decay, for each unit of rate. It is negative while the weights are lengthened."""
    weight_decay: Float[Array, " tensors"]
    """The user's decay in that step."""
    step_scale: Float[Array, ""]
    """The factor c by which the model of the loss scaled the latest update; 0 if it was skipped."""
    stability_index: Float[Array, ""]
    """The latest δ; 0 while no loss has been given."""
    mean_loss: Float[Array, ""]
    """The average of the recent losses."""
    mean_slope: Float[Array, " tensors"]
    """The average of the decrease that a step promises for each unit of rate; 0 while no loss has been given."""
    stacks: dict[str, Bool[Array, "*stack"]]
    """For each stacked leaf, under its position, an array like its stacked axes. Only the shape is read."""
    extra: dict[str, Array]
    """Empty. A later format may add arrays here without moving any other."""
