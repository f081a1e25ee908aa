"""What prediction needs of all that was learned, and prediction itself."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_cl.learning.familiarity import Familiarity
from edge_cl.model.bundle import Bundle
from edge_cl.model.predictor import Predictor
from edge_cl.names import natural_order
from edge_cl.records import Array, Weights
from edge_cl.state.snapshots import Snapshot
from edge_cl.state.store import Store

_ONE_CLASS_CEILING = 0.9


@dataclass(frozen=True)
class Prediction:
    """`label` is None when the image is unlike every class; `best` is the top score's name anyway.

    `scores` is the softmax, as the export gives it. `confidence` is the top score times
    `familiarity`, which is under a half for an unknown image.
    """

    label: str | None
    confidence: float
    scores: dict[str, float]
    best: str | None = None
    familiarity: float = 0.0
    features: Array = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)


@dataclass(frozen=True)
class Knowledge:
    """Weights at one moment. `slots` maps the ids of the classes that they can predict."""

    weights: Weights
    slots: Mapping[int, int]
    familiarity: Familiarity

    def parts(self) -> dict[Any, Any]:
        return {
            "model": {"weights": self.weights, "slots": dict(self.slots)},
            "familiarity": {
                "exemplars": self.familiarity.exemplars,
                "reach": self.familiarity.reach,
            },
        }

    @classmethod
    def newest(cls, store: Store) -> "tuple[Snapshot, Knowledge] | None":
        """From the newest snapshot that is sound."""
        with store.database.transaction(write=False):
            for snapshot in store.snapshots.all():
                if parts := store.snapshots.load(snapshot, "model", "familiarity"):
                    return snapshot, cls(
                        parts[0]["weights"], parts[0]["slots"], Familiarity(**parts[1])
                    )
        return None

    def classes(self, store: Store) -> dict[str, int]:
        """Name to slot, for those of its classes that still exist, in the order of `labels.txt`."""
        found = {c.name: self.slots[c.id] for c in store.classes.all() if c.id in self.slots}
        return {name: found[name] for name in sorted(found, key=natural_order)}


class Oracle:
    """Answers from the latest knowledge, one caller at a time, whatever training is doing."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._bundle, self._threads = bundle, threads
        self._lock = threading.Lock()
        self._predictor: Predictor | None = None
        self._loaded: tuple[Knowledge, dict[str, int]] | None = None
        self.current: tuple[Knowledge, dict[str, int]] | None = None
        """The knowledge, and its classes by name. It is replaced whole, so reading needs no lock."""

    def predict(self, pixels: Array) -> Prediction:
        with self._lock:
            if (current := self.current) is None:
                return Prediction(None, 0.0, {})
            knowledge, classes = current
            self._predictor = self._predictor or Predictor(self._bundle, self._threads)
            if self._loaded is not current:
                self._predictor.load(knowledge.weights, list(classes.values()))
                self._loaded = current
            features = self._predictor.features(pixels)
            scores = dict(zip(classes, self._predictor.scores(features).tolist(), strict=True))
        if not scores:
            return Prediction(None, 0.0, {}, features=features)
        best, familiarity = max(scores, key=scores.__getitem__), knowledge.familiarity(features)
        # A softmax over one class is always 1, which is no evidence.
        confidence = familiarity * (scores[best] if len(scores) > 1 else _ONE_CLASS_CEILING)
        return Prediction(
            best if familiarity >= 0.5 else None, confidence, scores, best, familiarity, features
        )
