"""The stored examples whose labels are likely wrong.

They are judged on the untrained backbone's features, because trained layers have learned the wrong
labels by heart. Each read is short, so a writer never waits for long.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cl.data.images import to_pixels
from edge_cl.learner.intake import Progress
from edge_cl.learning.closed_form import MAX_FEATURES
from edge_cl.learning.label_noise import doubts
from edge_cl.model.backends import open_model
from edge_cl.model.bundle import Bundle
from edge_cl.records import Array
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import Store


@dataclass(frozen=True)
class Suspect:
    """The example `id`, which has `label` and looks like `suggested`. `source` is its file's name.

    `score` is the probability of `suggested`, in a choice between it and `label`.
    """

    id: int
    label: str
    suggested: str
    score: float
    source: str


def suspects(store: Store, threads: int | None, progress: Progress | None) -> list[Suspect]:
    """The likeliest first. A bundle's own examples help to judge, and are not listed."""
    with store.database.transaction(write=False):
        alive, bundle = store.examples.learned(store.examples.revision()), store.bundle()
    size = bundle.manifest.feature_size
    kept = np.sort(np.random.default_rng(0).permutation(size)[:MAX_FEATURES])
    examples, features = list[StoredExample](), np.empty((len(alive), len(kept)), np.float32)
    for example, row in _with_features(store, bundle, alive, threads, progress):
        if np.isfinite(row).all():
            features[len(examples)] = row[kept]
            examples.append(example)
    names = {example.slot: example.label for example in examples}
    found = doubts(features[: len(examples)], np.array([example.slot for example in examples]))
    return [
        Suspect(example.id, example.label, names[doubt.suggested], doubt.score, example.source)
        for doubt in found
        if not (example := examples[doubt.row]).from_bundle
    ]


def _with_features(
    store: Store,
    bundle: Bundle,
    examples: Sequence[StoredExample],
    threads: int | None,
    progress: Progress | None,
) -> Iterator[tuple[StoredExample, Array]]:
    """Those that have stored features, or else an image to compute them from."""
    stored, missing = store.features(), []
    for example in examples:
        if (row := stored.get(example.id)) is not None:
            yield example, row
        elif example.has_image:
            missing.append(example)
    if not missing:
        return
    model = open_model(bundle, threads=threads)
    untrained = model.feature_extractor(model.initial_weights())
    for done, example in enumerate(missing, 1):
        if image := store.images.get(example.id):
            pixels = to_pixels(image, bundle.manifest.input_shape)
            yield example, untrained(model.embed(pixels[None]))[0]
        if progress:
            progress(done, len(missing))
