"""Real pictures from the shipped Fashion-MNIST sample, and ways to compare learners on them."""

import functools

import numpy as np
import pytest

from edge_cl import Learner
from edge_cl.data.datasets import SAMPLE, load_dataset

KINDS = ("trouser", "sneaker", "bag", "coat")


@functools.cache
def _by_kind():
    found = {}
    for image, kind in zip(*load_dataset(SAMPLE).to_learn(), strict=True):
        found.setdefault(kind, []).append(image)
    return found


def clothes(kind, count, start=0):
    """The sample has about 128 of each kind. Those from 110 on are for `probes`."""
    found = _by_kind()[kind][start : start + count]
    assert len(found) == count
    return found


def lesson(kinds, count, start=0):
    """Images and labels, with the kinds in turns. A dict gives each kind another label."""
    labels = kinds if isinstance(kinds, dict) else {kind: kind for kind in kinds}
    turns = zip(*(clothes(kind, count, start) for kind in labels), strict=True)
    return [image for turn in turns for image in turn], list(labels.values()) * count


def probes(kind, count=10):
    return clothes(kind, count, 110)


def scores(learner):
    return [learner.predict(image).scores for kind in KINDS for image in probes(kind, 2)]


def close_to(expected, tolerance=1e-4):
    return [pytest.approx(row, abs=tolerance) for row in expected]


def share_called(learner, kind, label=None):
    return np.mean([learner.predict(image).best == (label or kind) for image in probes(kind)])


def labels_of(learner):
    return {example.id: example.label for example in learner.examples()}


def fresh_scores(state, bundle, images, labels):
    """Those of a new learner that is taught only these."""
    with Learner.open(state, bundle, settings={"auto": {"retire": False}}, threads=1) as fresh:
        fresh.learn(images, labels)
        return scores(fresh)
