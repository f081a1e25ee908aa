"""The peer of docs/accuracy.md: Keras fine-tunes the default model's backbone, offline.

    python tools/keras_peer.py DATA... [--rate 1e-4] [--epochs 8] [--validate clusters]

It follows Keras's guide to transfer learning. A new dense layer learns on the frozen features;
then the stages that edge-cl trains are unfrozen, with BatchNorm fixed. It has the same weights
and pooled features as edge-cl, class weights, random flips and a cosine schedule.
Accuracies are means over the classes. `--validate` is as in real_photos.py.
"""

import argparse
import json
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from real_photos import held_for_validation, percent

from edge_cl.builder.network import INPUT
from edge_cl.builder.ready.networks import NETWORKS
from edge_cl.data.datasets import load_dataset
from edge_cl.model.download import fetch
from edge_cl.model.ready import DEFAULT_MODEL, PRETRAINED_WEIGHTS, cache_of
from edge_cl.model.timm_weights import read_timm_weights

BATCH_SIZE = 32


def layer_of(node):
    attrs, channels = node.attrs, node.shape[-1]
    if node.kernel:
        window = attrs["window"]
        options = {
            "strides": window.stride,
            "padding": "same" if window.same else "valid",
            "use_bias": bool(node.bias),
        }
        if node.op == "conv":
            return layers.Conv2D(channels, window.size, **options)
        return layers.DepthwiseConv2D(window.size, **options)
    return {
        "affine": lambda: layers.Rescaling(attrs["scale"].tolist(), attrs["shift"].tolist()),
        "pad": lambda: layers.ZeroPadding2D(attrs["amounts"]),
        "global_average": lambda: layers.GlobalAveragePooling2D(keepdims=len(node.shape) == 3),
        "add": layers.Add,
        "multiply": layers.Multiply,
        "unit_norm": layers.UnitNormalization,
        "concat": layers.Concatenate,
    }[node.op]()


def keras_halves(network):
    """The frozen layers and the rest, as Keras models."""
    tensors, trained, cut = {INPUT: keras.Input(network.input_shape)}, set(), {}
    for node in network.nodes:
        xs, layer = [tensors[name] for name in node.inputs], layer_of(node)
        y = layer(xs if len(xs) > 1 else xs[0])
        layer.set_weights([network.weights[name] for name in (node.kernel, node.bias) if name])
        if node.norm:
            y = (norm := layers.BatchNormalization(epsilon=1e-5))(y, training=False)
            norm.set_weights([network.weights[name] for name in node.weight_names[-4:]])
            norm.trainable = False
        tensors[node.name] = layers.Activation(node.activation)(y) if node.activation else y
        if node.kernel in network.trainable or trained & set(node.inputs):
            trained.add(node.name)
            cut |= {name: tensors[name] for name in node.inputs if name not in trained}
    between = list(cut.values())
    return keras.Model(tensors[INPUT], between), keras.Model(between, tensors[network.features])


def outputs_of(model, pixels):
    return model.predict(pixels.astype(np.float32), BATCH_SIZE // 4, verbose=0)


def embedded(frozen, part, mirrored=False):
    blocks = []
    for rows in np.array_split(np.arange(len(part)), 1 + len(part) // 256):
        pixels = part.take(rows).pixels(frozen.input_shape[1:])
        blocks.append(outputs_of(frozen, pixels[:, :, ::-1] if mirrored else pixels))
    return [np.concatenate(outputs) for outputs in zip(*blocks, strict=True)]


def fit(model, inputs, labels, rate, epochs):
    """The second half of the examples mirrors the first, so an epoch is half a pass over both."""
    steps, counts = epochs * len(labels) // 2 // BATCH_SIZE, np.bincount(labels)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=rate, warmup_steps=steps // 10
    )
    model.compile(
        keras.optimizers.Adam(schedule, global_clipnorm=1.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    weights = (counts.mean() / counts)[labels]
    model.fit(inputs, labels, BATCH_SIZE, epochs // 2, verbose=0, sample_weight=weights)


def measure(network, source, options, seed):
    keras.utils.set_random_seed(seed)
    (frozen, tail), data, began = keras_halves(network), load_dataset(source), time.process_time()
    plain, mirrored = (embedded(frozen, data.train, flip) for flip in (False, True))
    taught = np.ones(len(data.train), bool)
    if options.validate:
        features = tail.predict(plain, verbose=0)
        taught = ~held_for_validation(features, data.train.labels, options.validate)
    inputs = [np.concatenate([a[taught], b[taught]]) for a, b in zip(plain, mirrored, strict=True)]
    labels = np.tile(data.train.labels[taught], 2)
    head = keras.Sequential([layers.Dropout(0.2), layers.Dense(len(data.names))])
    model = keras.Model(tail.inputs, head(tail.outputs[0]))
    fit(head, tail.predict(inputs, verbose=0), labels, 3e-3, 40)
    fit(model, inputs, labels, options.rate, options.epochs)
    seconds = round(time.process_time() - began)
    if options.validate:
        test, truth = [x[~taught] for x in plain], data.train.labels[~taught]
    else:
        test, truth = embedded(frozen, data.test), data.test.labels
    right = model.predict(test, verbose=0).argmax(1) == truth
    accuracy = percent([right[truth == label].mean() for label in np.unique(truth)])
    return {"data": Path(source).stem, "seed": seed, "accuracy": accuracy, "cpu_seconds": seconds}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", nargs="+")
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--epochs", type=int, default=8, help="an even number")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validate", choices=("random", "last", "clusters"))
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    ready = NETWORKS[DEFAULT_MODEL]
    file = fetch(PRETRAINED_WEIGHTS[DEFAULT_MODEL], cache_of(DEFAULT_MODEL))
    network = ready.network(read_timm_weights(file, ready.input_side))
    for seed in options.seeds:
        for source in options.data:
            print(json.dumps(measure(network, source, options, seed)), flush=True)


if __name__ == "__main__":
    main()
