"""Heads with a closed form over frozen features: nearest class mean and streaming LDA."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge_cl.learning.moments import Moments
from edge_cl.records import Array

MAX_FEATURES = 2048
"""Beyond this, a covariance is too large for a board."""
_TYPICAL_MARGIN = 6.0


class Head(NamedTuple):
    """A linear head for some class slots: `kernel` is (features, slots)."""

    slots: list[int]
    kernel: Array
    bias: Array


@dataclass
class ClosedForm:
    """Linear discriminant analysis (Hayes and Kanan, 2020), fitted to `moments`.

    `shrinkage` pulls the covariance towards a multiple of the identity. It counts as that many
    examples per feature, and so fades as real ones come. `ridge` is added to the diagonal. If the
    moments keep no covariance, this is the nearest class mean.
    """

    moments: Moments = field(default_factory=Moments)
    shrinkage: float = 0.0
    ridge: float = 0.0
    _fitted: tuple[Moments, int, Head] | None = None

    def fit(self) -> Head:
        moments = self.moments
        if not self._fitted or self._fitted[:2] != (moments, moments.version):
            self._fitted = moments, moments.version, self._solve()
        return self._fitted[2]

    def _solve(self) -> Head:
        if not (by_slot := self.moments.means()):
            return Head([], np.zeros((1, 0)), np.zeros(0))
        slots, means = list(by_slot), np.array(list(by_slot.values()))
        centre = means.mean(0)
        centred = means - centre
        kernel = self._whiten(centred.T)
        gram = centred @ kernel
        lengths = np.diag(gram)
        # With few examples the classes seem far apart, and every score would be 0 or 1.
        margins = (lengths[:, None] + lengths) / 2 - gram + np.diag(np.full(len(slots), np.inf))
        typical = float(np.median(margins.min(1))) if len(slots) > 1 else 0.0
        temperature = max(1.0, typical / _TYPICAL_MARGIN)
        return Head(slots, kernel / temperature, (-centre @ kernel - lengths / 2) / temperature)

    def _whiten(self, columns: Array) -> Array:
        from scipy.linalg import solve  # noqa: PLC0415  (slow to import; prediction does without)

        (matrix, degrees), size = self.moments.scatter(), len(columns)
        if matrix is None or degrees < 1 or (trace := float(np.trace(matrix))) < 1e-6:
            return columns * 1e6  # no spread is known, so the temperature alone sets the scale
        prior = self.shrinkage * size
        matrix /= degrees + prior
        matrix.flat[:: size + 1] += trace / size / degrees * prior / (degrees + prior) + self.ridge
        return np.asarray(solve(matrix.T, columns, overwrite_a=True, assume_a="sym"))
