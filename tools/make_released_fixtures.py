"""Write tiny bundles and a STATE in today's formats into `tests/released`.

Run it once when a format gets a new version, before the release. Files of a released version are
never made again: the tests open them to prove that what users stored still works.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import keras
from keras import layers

from edge_cl import Learner
from edge_cl.builder.build import Recipe, build
from edge_cl.model import manifest
from edge_cl.state import schema

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from tests.pictures import labelled, pictures  # noqa: E402

RELEASED = ROOT / "tests" / "released"


def tiny_network() -> keras.Model:
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Rescaling(1 / 64, -2),
            layers.Conv2D(8, 3, 2, padding="same"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Conv2D(24, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.1),
            layers.GlobalAveragePooling2D(),
        ]
    )


def write_state(bundle: Path, state: Path) -> None:
    with Learner.open(state, bundle) as learner:
        learner.learn(*labelled(["red", "green", "blue", "yellow"], 4))
        learner.delete_class("yellow")
        learner.rename_class("blue", "bl\u00e5")
        scores = learner.predict(pictures("red", 1, seed=1)[0]).scores
    (state / "writer.lock").unlink(missing_ok=True)
    (state / "expected_scores.json").write_text(json.dumps(scores))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tiny_network().save(source := Path(folder, "tiny.keras"))
        for kind, trainable in (("head", "head"), ("deep", "all")):
            bundle = RELEASED / f"bundle-{manifest.FORMAT_VERSION}-{kind}"
            state = RELEASED / f"state-{schema.FORMAT_VERSION}-{kind}"
            recipe = Recipe(str(source), max_classes=8, trainable=trainable, saved_model=False)
            if not bundle.exists():
                shutil.move(build(recipe, Path(folder, kind)).folder, bundle)
            if not state.exists():
                write_state(bundle, state)


if __name__ == "__main__":
    main()
