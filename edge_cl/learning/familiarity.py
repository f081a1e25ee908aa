"""Whether an image is like anything that was taught: the cosine to the nearest remembered example."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_cl.records import Array

_MAX_PROBES = 500
_DUPLICATE = 0.002
_DEFAULT_THRESHOLD = 0.07


def unit_vectors(features: Array) -> Array:
    rows = features.astype(np.float32)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12))


@dataclass(frozen=True)
class Familiarity:
    """Scores how like the `exemplars` an image is. At a distance of `threshold` it becomes unknown."""

    exemplars: Sequence[Array]
    threshold: float

    @classmethod
    def fit(cls, features: Sequence[Array], labels: Array) -> "Familiarity":
        """Each example is held out in turn, and the threshold takes in about 95% of them.

        A burst of frames would make it tiny, so near-duplicates are held out together, and it is
        never far below the distance between classes.
        """
        if not len(features):
            return cls([], _DEFAULT_THRESHOLD)
        rows = unit_vectors(np.array(features))
        distances = 1 - rows[:_MAX_PROBES] @ rows.T
        same = labels[:_MAX_PROBES, None] == labels
        to_kin = np.where(same & (distances > _DUPLICATE), distances, np.inf).min(1)
        if not len(to_kin := to_kin[np.isfinite(to_kin)]):
            return cls(features, _DEFAULT_THRESHOLD)
        # A few lone views must not open the door to everything, and few examples prove little.
        threshold = min(np.quantile(to_kin, 0.95), 1.35 * np.quantile(to_kin, 0.8)) * (
            1 + 2 / len(to_kin)
        )
        to_others = np.median(np.where(same, np.inf, distances).min(1))
        return cls(features, float(max(threshold, min(0.3 * to_others, _DEFAULT_THRESHOLD))))

    @cached_property
    def _rows(self) -> Array:
        return unit_vectors(np.array(self.exemplars))

    def __call__(self, features: Array) -> float:
        """From 0 to 1, and a half at the threshold. With no exemplars to compare with, 1."""
        if not len(self.exemplars):
            return 1.0
        # einsum, because the threads of a BLAS call would spin on the interpreter's cores
        distance = 1 - float(np.einsum("nf,f->n", self._rows, unit_vectors(features)).max())
        return 1 / (1 + (max(distance, 0.0) / self.threshold) ** 8)
