"""What the int8 export costs in accuracy. It needs the `int8` extra.

    python tools/int8_loss.py BUNDLE DATA [DATA ...]

A learner is taught 1,000 random training images, and both exports are scored on the test images.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from edge_cl import Learner
from edge_cl.data.datasets import load_dataset
from edge_cl.model.bundle import Bundle
from edge_cl.model.litert import Interpreter

TAUGHT = 1000


def measure(bundle: str, source: str, scratch: Path) -> None:
    data, shape = load_dataset(source), Bundle.open(Path(bundle)).manifest.input_shape
    taught = data.train.take(np.random.default_rng(0).permutation(len(data.train))[:TAUGHT])
    names, images = np.array(data.names), data.test.pixels(shape)
    with Learner.open(scratch / "state", bundle) as learner:
        learner.learn(taught.pixels(shape), names[taught.labels].tolist())
        for kind in ("float", "int8"):
            export = learner.export(scratch / kind, int8=kind == "int8")
            run = Interpreter(export.model)
            best = [
                run("serving_default", {"image": image[None]})["probabilities"].argmax()
                for image in images
            ]
            accuracy = np.mean(np.array(export.classes)[best] == names[data.test.labels])
            print(f"{source}, {kind}: {accuracy:.2%}, {export.model.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    for source in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as folder:
            measure(sys.argv[1], source, Path(folder))
