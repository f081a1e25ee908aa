"""The table of Keras layers that can be trained, and the nodes that each becomes."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_cl.builder.lowering.activations import ACTIVATIONS
from edge_cl.builder.network import Node, Norm, Shape, Window
from edge_cl.errors import EdgeCLError
from edge_cl.records import Weights


@dataclass(frozen=True)
class Value:
    """Stands for a Keras tensor while a model is traced."""

    name: str
    shape: Shape


def refuse(layer: Any, reason: str) -> EdgeCLError:
    return EdgeCLError(
        f"Layer '{layer.name}' ({type(layer).__name__}) cannot be trained on the device: {reason}. "
        "docs/building.md lists the layers that can."
    )


@dataclass
class Trace:
    """The nodes and weights found so far."""

    nodes: list[Node] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)
    trainable: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)
    owners: dict[str, Any] = field(default_factory=dict)
    _names: dict[int, str] = field(default_factory=dict)

    def weight(self, layer: Any, role: str, default: Any = None) -> str:
        """Record a layer's variable. A layer that is called twice gives the same name twice."""
        variable = getattr(layer, role, None)
        name = self._names.get(id(variable)) if variable is not None else None
        if name is None:
            name = f"{layer.name}.{role}"
            if name in self.weights or layer.name == "head":
                name += f".{len(self.weights)}"
            self._names[id(variable)] = name
            self.weights[name] = np.array(default if variable is None else variable, np.float32)
            if variable is not None and variable.trainable and layer.trainable:
                self.trainable.add(name)
        return name

    def add(
        self, layer: Any, op: str, xs: list[Value], shape: Shape | None = None, **rest: Any
    ) -> Value:
        shape = xs[0].shape if shape is None else shape
        if min(shape) < 1:
            raise refuse(layer, f"its input {xs[0].shape} is too small; give a larger --input")
        fields = {key: rest.pop(key, None) for key in ("kernel", "bias", "norm", "activation")}
        name = f"{layer.name}#{len(self.nodes)}"
        self.nodes.append(Node(name, op, tuple(x.name for x in xs), shape, rest, **fields))
        self.owners[name] = layer
        return Value(name, shape)


def _activate(trace: Trace, layer: Any, x: Value) -> Value:
    name = getattr(layer.activation, "__name__", type(layer.activation).__name__)
    if name == "linear":
        return x
    if name in ("softmax", "log_softmax"):
        return trace.add(layer, "softmax", [x])
    if name == "leaky_relu":
        return trace.add(layer, "leaky_relu", [x], slope=0.2)
    if name not in ACTIVATIONS:
        raise refuse(layer, f"its activation '{name}' is not supported")
    return trace.add(layer, "identity", [x], activation=name)


def _bias(trace: Trace, layer: Any) -> str | None:
    return trace.weight(layer, "bias") if layer.use_bias else None


def _slide(
    trace: Trace, layer: Any, op: str, x: Value, window: Window, channels: int, **rest: Any
) -> Value:
    return trace.add(
        layer, op, [x], (*window.output(*x.shape[:2]), channels), window=window, **rest
    )


def _window(layer: Any) -> Window:
    size, stride, dilation = layer.kernel_size, layer.strides, layer.dilation_rate
    return Window(tuple(size), tuple(stride), tuple(dilation), layer.padding == "same")


def _conv(trace: Trace, layer: Any, x: Value) -> Value:
    if layer.groups != 1:
        raise refuse(
            layer, f"it has {layer.groups} groups, and only 1 or a DepthwiseConv2D is supported"
        )
    weights = {"kernel": trace.weight(layer, "kernel"), "bias": _bias(trace, layer)}
    return _activate(
        trace, layer, _slide(trace, layer, "conv", x, _window(layer), layer.filters, **weights)
    )


def _depthwise(trace: Trace, layer: Any, x: Value) -> Value:
    weights = {"kernel": trace.weight(layer, "kernel"), "bias": _bias(trace, layer)}
    channels = x.shape[2] * layer.depth_multiplier
    return _activate(
        trace, layer, _slide(trace, layer, "depthwise", x, _window(layer), channels, **weights)
    )


def _separable(trace: Trace, layer: Any, x: Value) -> Value:
    channels, kernel = x.shape[2] * layer.depth_multiplier, trace.weight(layer, "depthwise_kernel")
    x = _slide(trace, layer, "depthwise", x, _window(layer), channels, kernel=kernel)
    weights = {"kernel": trace.weight(layer, "pointwise_kernel"), "bias": _bias(trace, layer)}
    return _activate(
        trace, layer, _slide(trace, layer, "conv", x, Window((1, 1)), layer.filters, **weights)
    )


def _dense(trace: Trace, layer: Any, x: Value) -> Value:
    weights = {"kernel": trace.weight(layer, "kernel"), "bias": _bias(trace, layer)}
    return _activate(
        trace, layer, trace.add(layer, "dense", [x], (*x.shape[:-1], layer.units), **weights)
    )


def _check_last_axis(layer: Any, x: Value) -> None:
    if list(np.ravel(layer.axis)) not in ([-1], [len(x.shape)]):
        raise refuse(layer, f"it works on axis {layer.axis}, not the last")


def _batch_norm(trace: Trace, layer: Any, x: Value) -> Value:
    _check_last_axis(layer, x)
    ones = np.ones(x.shape[-1])
    norm = Norm(
        trace.weight(layer, "gamma", ones),
        trace.weight(layer, "beta", ones * 0),
        trace.weight(layer, "moving_mean"),
        trace.weight(layer, "moving_variance"),
        layer.epsilon,
        layer.momentum,
        training=layer.trainable,
    )
    return trace.add(layer, "identity", [x], norm=norm)


def _layer_norm(trace: Trace, layer: Any, x: Value) -> Value:
    _check_last_axis(layer, x)
    if layer.rms_scaling:
        raise refuse(layer, "rms_scaling is not supported")
    ones = np.ones(x.shape[-1])
    gamma, beta = trace.weight(layer, "gamma", ones), trace.weight(layer, "beta", ones * 0)
    return trace.add(layer, "layer_norm", [x], kernel=gamma, bias=beta, epsilon=layer.epsilon)


def _unit_norm(trace: Trace, layer: Any, x: Value) -> Value:
    _check_last_axis(layer, x)
    return trace.add(layer, "unit_norm", [x])


def _pool(op: str) -> Callable[[Trace, Any, Value], Value]:
    def read(trace: Trace, layer: Any, x: Value) -> Value:
        window = Window(tuple(layer.pool_size), tuple(layer.strides), same=layer.padding == "same")
        return _slide(trace, layer, op, x, window, x.shape[2])

    return read


def _global_pool(op: str) -> Callable[[Trace, Any, Value], Value]:
    return lambda t, layer, x: t.add(
        layer, op, [x], (1, 1, x.shape[2]) if layer.keepdims else x.shape[2:]
    )


def _relu(trace: Trace, layer: Any, x: Value) -> Value:
    if layer.threshold == 0 and layer.max_value is None and layer.negative_slope:
        return trace.add(layer, "leaky_relu", [x], slope=float(layer.negative_slope))
    if layer.threshold or layer.negative_slope or layer.max_value not in (None, 6):
        raise refuse(layer, "only a plain ReLU, ReLU(6) and a leaky one are supported")
    return trace.add(layer, "identity", [x], activation="relu6" if layer.max_value else "relu")


def _elu(trace: Trace, layer: Any, x: Value) -> Value:
    if layer.alpha != 1:
        raise refuse(layer, "only alpha=1 is supported")
    return trace.add(layer, "identity", [x], activation="elu")


def affine(trace: Trace, layer: Any, x: Value, scale: Any = 1.0, shift: Any = 0.0) -> Value:
    scale, shift = np.array(scale, np.float32), np.array(shift, np.float32)
    shape = np.broadcast_shapes((1, *x.shape), scale.shape, shift.shape)[1:]
    return trace.add(layer, "affine", [x], shape, scale=scale, shift=shift)


def _normalization(trace: Trace, layer: Any, x: Value) -> Value:
    mean, deviation = np.array(layer.mean), np.maximum(np.sqrt(np.array(layer.variance)), 1e-7)
    if layer.invert:
        return affine(trace, layer, x, deviation, mean)
    return affine(trace, layer, x, 1 / deviation, -mean / deviation)


def _combine(op: str) -> Callable[..., Value]:
    """For a merging layer, which gets a list, and for `a + b` or `a * b`, which may hold a number."""

    def read(trace: Trace, layer: Any, *arguments: Any) -> Value:
        operands = arguments[0] if len(arguments) == 1 else arguments
        x, *others = sorted(operands, key=lambda operand: not isinstance(operand, Value))
        for other in others:
            if not isinstance(other, Value):
                x = affine(trace, layer, x, **{"scale" if op == "multiply" else "shift": other})
                continue
            shape = np.broadcast_shapes(x.shape, other.shape)
            pair = [_with_rank(trace, layer, value, len(shape)) for value in (x, other)]
            x = trace.add(layer, op, pair, shape)
        return x  # type: ignore[no-any-return]

    return read


def _with_rank(trace: Trace, layer: Any, x: Value, rank: int) -> Value:
    missing = (1,) * (rank - len(x.shape))
    return trace.add(layer, "reshape", [x], (*missing, *x.shape)) if missing else x


def _subtract(trace: Trace, layer: Any, *arguments: Any) -> Value:
    a, b = arguments[0] if len(arguments) == 1 else arguments
    negated = affine(trace, layer, b, -1.0) if isinstance(b, Value) else -np.array(b)
    return _combine("add")(trace, layer, a, negated)


def _divide(trace: Trace, layer: Any, x: Any, divisor: Any) -> Value:
    if isinstance(divisor, Value):
        raise refuse(layer, "only division by a constant is supported")
    return affine(trace, layer, x, 1 / np.array(divisor))


def _concatenate(trace: Trace, layer: Any, xs: list[Value]) -> Value:
    shape, axis = list(xs[0].shape), layer.axis % (len(xs[0].shape) + 1)
    shape[axis - 1] = sum(x.shape[axis - 1] for x in xs)
    return trace.add(layer, "concat", xs, tuple(shape), axis=axis)


def _reshape(trace: Trace, layer: Any, x: Value) -> Value:
    shape = np.empty(x.shape, bool).reshape(layer.target_shape).shape
    if len(shape) > 3:
        raise refuse(layer, "tensors can have three axes at most, beside the batch")
    return trace.add(layer, "reshape", [x], shape)


def _border(op: str, attribute: str, sign: int) -> Callable[[Trace, Any, Value], Value]:
    def read(trace: Trace, layer: Any, x: Value) -> Value:
        amounts = tuple(tuple(pair) for pair in getattr(layer, attribute))
        sides = (n + sign * sum(pair) for n, pair in zip(x.shape, amounts, strict=False))
        return trace.add(layer, op, [x], (*sides, x.shape[2]), amounts=amounts)

    return read


def _dropout(trace: Trace, layer: Any, x: Value) -> Value:
    if not layer.rate:
        return x
    whole_channels = type(layer).__name__ == "SpatialDropout2D"
    wanted = (1, 1, None) if whole_channels else (layer.noise_shape or (None, *x.shape))[1:]
    shape = tuple(whole if n is None else n for n, whole in zip(wanted, x.shape, strict=True))
    return trace.add(layer, "dropout", [x], rate=float(layer.rate), noise_shape=shape)


def _skip(trace: Trace, layer: Any, x: Value) -> Value:
    trace.skipped.append(layer.name)
    return x


_LAYERS: dict[str, Callable[..., Value]] = {
    "Conv2D": _conv,
    "DepthwiseConv2D": _depthwise,
    "SeparableConv2D": _separable,
    "Dense": _dense,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "UnitNormalization": _unit_norm,
    "MaxPooling2D": _pool("max_pool"),
    "AveragePooling2D": _pool("average_pool"),
    "GlobalAveragePooling2D": _global_pool("global_average"),
    "GlobalMaxPooling2D": _global_pool("global_max"),
    "Activation": _activate,
    "ReLU": _relu,
    "LeakyReLU": lambda t, layer, x: t.add(
        layer, "leaky_relu", [x], slope=float(layer.negative_slope)
    ),
    "ELU": _elu,
    "Softmax": lambda t, layer, x: t.add(layer, "softmax", [x]),
    "Add": _combine("add"),
    "Multiply": _combine("multiply"),
    "Subtract": _subtract,
    "Average": lambda t, layer, xs: affine(t, layer, _combine("add")(t, layer, xs), 1 / len(xs)),
    "TrueDivide": _divide,
    "Divide": _divide,
    "Concatenate": _concatenate,
    "Flatten": lambda t, layer, x: t.add(layer, "reshape", [x], (math.prod(x.shape),)),
    "Reshape": _reshape,
    "ZeroPadding2D": _border("pad", "padding", 1),
    "Cropping2D": _border("crop", "cropping", -1),
    "Rescaling": lambda t, layer, x: affine(t, layer, x, layer.scale, layer.offset),
    "Normalization": _normalization,
    "Dropout": _dropout,
    "SpatialDropout2D": _dropout,
    "Identity": lambda t, layer, x: x,
}
_AUGMENTATION = re.compile(r"Random(?!Crop)\w+|Gaussian(Noise|Dropout)")


def read_layer(trace: Trace, layer: Any, arguments: tuple[Any, ...]) -> Value:
    kind = type(layer).__name__
    reader = _skip if _AUGMENTATION.fullmatch(kind) else _LAYERS.get(kind)
    if reader is None or not type(layer).__module__.startswith("keras."):
        raise refuse(layer, "this kind of layer is not supported")
    if getattr(layer, "data_format", None) == "channels_first":
        raise refuse(layer, "it is channels-first, and only channels-last is supported")
    if getattr(layer, "quantization_mode", None) or getattr(layer, "lora_enabled", False):
        raise refuse(layer, "its weights are quantised or adapted with LoRA")
    return reader(trace, layer, *arguments)
