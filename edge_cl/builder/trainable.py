"""The trainable `.tflite`: inference, training and state signatures over shared variables."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from edge_cl.builder import flatbuffer, graph, step
from edge_cl.builder.abilities import ABILITIES, owm
from edge_cl.builder.abilities.trace import Maths, Pass, Tensors, Trace
from edge_cl.builder.graph import Signature, Tensor, Variable, constant
from edge_cl.builder.lowering import passes
from edge_cl.builder.lowering.context import Context
from edge_cl.builder.network import Node, Shape, Split
from edge_cl.model.bundle import state_key
from edge_cl.records import HEAD_BIAS, HEAD_KERNEL, OWM, PROJECTOR, VELOCITY, Array

LOGITS = "head.logits"


def head_node(split: Split) -> Node:
    network = split.network
    shape = (network.max_classes,)
    return Node(LOGITS, "dense", (network.features,), shape, kernel=HEAD_KERNEL, bias=HEAD_BIAS)


def state_shapes(split: Split, abilities: Sequence[str]) -> dict[str, Shape]:
    """All the state, in the manifest's order."""
    projectors = owm.projector_shapes(split, head_node(split)) if OWM in abilities else {}
    return step.state_shapes(split) | projectors


def unpack(split: Split, latents: Tensor) -> dict[str, Tensor]:
    """The tensors at the cut, out of a batch of latents."""
    spans = zip(split.cut, accumulate([0, *split.cut_sizes]), split.cut_sizes, strict=False)
    return {
        name: latents.narrow(1, start, size).reshape(-1, *split.network.shape(name))
        for name, start, size in spans
    }


def _read(variables: Mapping[str, Variable]) -> dict[str, Tensor]:
    return {name: variable.read() for name, variable in variables.items()}


def _infer(split: Split, variables: Mapping[str, Variable], batch_size: int) -> Signature:
    latents = Tensor((batch_size, sum(split.cut_sizes)))
    values = unpack(split, latents)
    passes.forward([*split.tail, head_node(split)], values, Context(_read(variables)))
    outputs = {"logits": values[LOGITS], "features": values[split.network.features] * 1.0}
    return Signature({"latents": latents}, outputs)


def _sum_of_squares(x: Tensor) -> Tensor:
    return graph.unary("SQUARE", x.reshape(-1, x.shape[-1])).sum(0).sum(1).reshape(1)


def _surprise(logits: Tensor) -> Tensor:
    shifted = logits - graph.reduce("REDUCE_MAX", logits, [1])
    return graph.unary("LOG", graph.unary("EXP", shifted).sum(1)) - shifted


def _train(
    split: Split, variables: Mapping[str, Variable], batch_size: int, plain: bool
) -> Signature:
    inputs = {name: Tensor(shape) for name, shape in step.train_inputs(split, batch_size).items()}
    shares = inputs["weights"] / inputs["weights"].sum(0)
    noise = {name: inputs["noise"].narrow(1, *span) for name, span in split.noise_spans.items()}
    context = Context(_read(variables), shares, noise)
    values = unpack(split, inputs["latents"])
    backward = passes.forward([*split.tail, head_node(split)], values, context)

    logits = values[LOGITS] + inputs["offsets"]
    cross_entropy = ((_surprise(logits) * inputs["targets"]).sum(1) * shares).sum(0).reshape(1)
    scale = shares * inputs["learning_rate"] if plain else shares
    gradients = backward({LOGITS: (graph.softmax(logits) - inputs["targets"]) * scale})

    loss, new = (step.plain_update if plain else step.update)(
        split,
        context.weights,
        gradients,
        context.statistics,
        cross_entropy,
        inputs,
        _sum_of_squares,
        _MATHS.minimum,
    )
    effects = [variables[name].assign(value) for name, value in new.items()]
    return Signature(inputs, {"loss": loss}, effects)


def _gather(x: Tensor, rows: Array) -> Tensor:
    shape = (len(rows), *x.shape[1:])
    return graph.apply("GATHER", [x, graph.integers(rows.tolist())], shape, "GatherOptions", axis=0)


_MATHS = Maths(
    constant=constant,
    reshape=lambda x, shape: x.reshape(*shape),
    narrow=Tensor.narrow,
    concat=graph.concat,
    gather=_gather,
    sum=Tensor.sum,
    matmul=graph.matmul,
    outer=lambda a, b: graph.matmul(a.transpose(1, 0), b),
    rsqrt=lambda x: graph.unary("RSQRT", x),
    minimum=lambda a, b: graph.binary("MINIMUM", a, b),
    maximum=lambda a, b: graph.binary("MAXIMUM", a, b),
    softmax=graph.softmax,
    log_softmax=lambda logits: 0.0 - _surprise(logits),
)


def _ability(
    split: Split, variables: Mapping[str, Variable], batch_size: int, name: str
) -> Signature:
    shapes = step.train_inputs(split, batch_size) | ABILITIES[name].inputs(split, batch_size)
    inputs = {key: Tensor(shape) for key, shape in shapes.items()}
    shares = inputs["weights"] / inputs["weights"].sum(0)
    noise = {key: inputs["noise"].narrow(1, *span) for key, span in split.noise_spans.items()}

    def forward(nodes: Sequence[Node], given: Tensors, weights: Tensors) -> Pass:
        values, context = unpack(split, inputs["latents"]) | given, Context(weights, shares, noise)
        return Pass(values, context.statistics, passes.forward(nodes, values, context))

    trace = Trace(_MATHS, split, head_node(split), _read(variables), inputs, shares, forward)
    outputs, new = ABILITIES[name].train(trace)
    return Signature(inputs, outputs, [variables[key].assign(x) for key, x in new.items()])


def _identity(side: int) -> Tensor:
    """Computed, so that the file need not hold it."""
    gaps = constant(np.arange(side)[:, None]) - constant(np.arange(side)[None])
    return graph.binary("SUB", 1.0, gaps * gaps, "relu")


def trainable_model(split: Split, batch_size: int, abilities: Sequence[str] = ()) -> bytes:
    """A fresh interpreter of this file holds the network's weights and zero velocities."""
    shapes = state_shapes(split, abilities)
    variables = {name: Variable(name, shape) for name, shape in shapes.items()}
    keys = {name: state_key(position) for position, name in enumerate(shapes)}
    initial = {name: constant(split.network.weights[name]) for name in split.weight_names}
    initial |= {VELOCITY + name: initial[name] * np.zeros(1) for name in split.trainable}
    initial |= {n: _identity(shape[0]) for n, shape in shapes.items() if n.startswith(PROJECTOR)}
    given = {name: Tensor(variable.shape) for name, variable in variables.items()}
    token = Tensor((1,))  # a signature needs an input and an output
    signatures = {
        "infer": _infer(split, variables, batch_size),
        "infer_one": _infer(split, variables, 1),
        "train": _train(split, variables, batch_size, plain=False),
        "train_plain": _train(split, variables, batch_size, plain=True),
        **{f"train_{name}": _ability(split, variables, batch_size, name) for name in abilities},
        "get_state": Signature({"token": token}, {keys[n]: x for n, x in _read(variables).items()}),
        "set_state": Signature(
            {keys[name]: value for name, value in given.items()},
            {"head_bias": given[HEAD_BIAS] * 1.0},
            [variables[name].assign(value) for name, value in given.items()],
        ),
    }
    return flatbuffer.write(signatures, [variables[name].assign(x) for name, x in initial.items()])
