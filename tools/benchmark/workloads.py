"""Build the bundles and the STATE that the benchmark runs on. Usage: workloads.py FOLDER [MNIST]"""

import sys
from pathlib import Path

import keras
import numpy as np

from edge_cl import Learner
from edge_cl.builder import flatbuffer, graph
from edge_cl.builder.build import Pretraining, Recipe, build


def main(folder: Path, mnist: str | None = None) -> None:
    keras.applications.MobileNetV3Small(
        (128, 128, 3), include_top=False, weights=None
    ).save_weights(random_weights := folder / "mobilenet.weights.h5")
    lean = {"max_classes": 10, "saved_model": False}
    recipes = {
        "small-cnn": Recipe("small-cnn", (28, 28, 1), **lean),
        "resnet32": Recipe("resnet32", **lean),
        "resnet18-last-block": Recipe("resnet18", trainable="last-block", **lean),
        "mobilenetv3-last-block": Recipe(
            "mobilenetv3-small", trainable="last-block", weights=random_weights, **lean
        ),
        "resnet18": Recipe("resnet18", **lean),
        "frozen-cnn": Recipe("small-cnn", (28, 28, 1), trainable="head", saved_model=False),
    }
    if mnist:
        recipes["warmed-up"] = Recipe("small-cnn", pretraining=Pretraining(mnist), **lean)
    for name, recipe in recipes.items():
        if not (folder / name).exists():
            build(recipe, folder / name)
    rng = np.random.default_rng(0)
    with Learner.open(folder / "state", folder / "resnet18") as learner:
        learner.learn(rng.integers(0, 256, (200, 128, 128, 3), np.uint8), np.arange(200) % 10)
        learner.export(folder / "export")
    x = graph.Tensor((1, 256))
    y = graph.fixed_dense(x, graph.constant(rng.random((256, 256))), graph.constant(np.zeros(256)))
    (folder / "matmul.tflite").write_bytes(
        flatbuffer.write({"product": graph.Signature({"x": x}, {"y": y})})
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
