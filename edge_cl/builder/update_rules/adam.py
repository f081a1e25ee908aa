"""Adam (Kingma and Ba, 2015) with a clipped gradient and label smoothing.

The graph keeps no step count. At step t, counted from 1, the caller corrects the moments' bias by
multiplying the learning rate by `sqrt(1 - 0.999**t) / (1 - 0.9**t)`.
"""

from dataclasses import replace
from typing import Any

from edge_cl.builder.network import Shape, Split
from edge_cl.builder.update_rules.trace import Tensors, Trace
from edge_cl.records import HEAD_BIAS, HEAD_KERNEL, MASKED, SECOND_MOMENT, VELOCITY

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


def inputs(split: Split, batch_size: int) -> dict[str, Shape]:
    return dict.fromkeys(("clip_norm", "label_smoothing", "head_rate_scale"), (1,))


def second_moment_shapes(split: Split) -> dict[str, Shape]:
    """The state that Adam adds. Its first moments are the velocities that every bundle has."""
    return {SECOND_MOMENT + name: split.network.weights[name].shape for name in split.trainable}


def _smoothed_targets(t: Trace) -> Any:
    m, smoothing = t.maths, t.inputs["label_smoothing"]
    in_use = m.minimum(m.maximum(t.inputs["offsets"] - MASKED / 2, 0.0), 1.0)
    return t.inputs["targets"] * (1.0 - smoothing) + in_use * (smoothing / m.sum(in_use, 1))


def train(t: Trace) -> tuple[Tensors, Tensors]:
    m, rate = t.maths, t.inputs["learning_rate"]
    done = t.forward([*t.split.tail, t.head], {}, t.state)
    smoothed = replace(t, inputs=t.inputs | {"targets": _smoothed_targets(t)})
    loss, dlogits = smoothed.cross_entropy(done.values[t.head.name])
    gradients = done.backward({t.head.name: dlogits})
    squared_norm = sum(m.total(gradients[name] * gradients[name]) for name in t.split.trainable)
    clipping = m.minimum(t.inputs["clip_norm"] * m.rsqrt(squared_norm + 1e-30), 1.0)
    head_rate = rate * t.inputs["head_rate_scale"]
    new = t.statistics(done)
    for name in t.split.trainable:
        gradient = gradients[name] * (clipping * (1 - _BETA_1))
        first = t.state[VELOCITY + name] * _BETA_1 + gradient
        square = gradient * gradient * ((1 - _BETA_2) / (1 - _BETA_1) ** 2)
        second = t.state[SECOND_MOMENT + name] * _BETA_2 + square
        own_rate = head_rate if name in (HEAD_KERNEL, HEAD_BIAS) else rate
        new[name] = t.state[name] - first / (m.sqrt(second) + _EPSILON) * own_rate
        new[VELOCITY + name], new[SECOND_MOMENT + name] = first, second
    return {"loss": loss}, new
