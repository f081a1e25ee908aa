"""Heads with a closed form, from running statistics of frozen features: NCM and streaming LDA."""

from dataclasses import dataclass, field

import numpy as np

from edge_cl.learning.parts import Alarm, Removal, Scored, Training, Workspace
from edge_cl.records import Array

MAX_FEATURES = 2048
"""Beyond this, a covariance is too large for a board."""
_TYPICAL_MARGIN = 6.0


@dataclass
class Moments:
    """`scatter` sums the squared deviations from the class means, over `freedom` degrees.

    `since` is the id of each class's oldest example that counts.
    """

    counts: dict[int, int] = field(default_factory=dict)
    means: dict[int, Array] = field(default_factory=dict)
    since: dict[int, int] = field(default_factory=dict)
    scatter: Array | None = None
    freedom: int = 0


@dataclass
class ClosedForm:
    """Linear discriminant analysis (Hayes and Kanan, 2020), exact in any order of examples.

    The covariance is `(scatter + shrinkage * features * mean variance * I) / freedom + ridge * I`:
    shrinkage counts as that many examples per feature, and so fades as real ones come.
    With `covariance` off, it is the nearest class mean.
    """

    covariance: bool = True
    shrinkage: float = 0.0
    ridge: float = 0.0
    state: Moments = field(default_factory=Moments)

    def absorb(self, scored: Scored) -> None:
        self._count(scored, 1)

    def forget(self, removal: Removal) -> None:
        """A whole class leaves its part of the shared scatter, which says nothing of where it lay."""
        if removal.scored:
            self._count(removal.scored, -1)
        else:
            for table in (self.state.counts, self.state.means, self.state.since):
                table.pop(removal.label, None)

    def _count(self, scored: Scored, sign: int) -> None:
        """Welford's update, forwards or backwards."""
        state, deviations = self.state, []
        for example, features in zip(
            scored.examples, scored.features.astype(np.float64), strict=True
        ):
            label, count = example.label, state.counts.get(example.label, 0)
            if sign < 0 and (not count or example.id < state.since[label]):
                continue  # it was retired
            if count + sign == 0:
                self.forget(Removal(label))
                continue
            deviation = features - state.means.get(label, 0.0)
            state.means[label] = state.means.get(label, 0.0) + sign * deviation / (count + sign)
            state.counts[label] = count + sign
            state.since[label] = min(state.since.get(label, example.id), example.id)
            if count:
                deviations.append(deviation * np.sqrt(count / (count + sign)))
        if deviations and self.covariance:
            rows = np.array(deviations)
            if state.scatter is None:
                state.scatter = np.zeros((rows.shape[1],) * 2)
            state.scatter += (sign * rows.T) @ rows
            state.freedom += sign * len(rows)

    def covers(self, workspace: Workspace) -> bool:
        """False if the model came knowing a class of which no example has been seen."""
        return workspace.state.trained.keys() <= self.state.counts.keys()

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        slots = sorted(self.state.means)
        means = np.array([self.state.means[slot] for slot in slots])
        centre = means.mean(0)
        centred = means - centre
        kernel = self._whiten(centred.T)
        gram = centred @ kernel
        lengths = np.diag(gram)
        # With few examples the classes seem far apart, and every score would be 0 or 1.
        margins = (lengths[:, None] + lengths) / 2 - gram + np.diag(np.full(len(slots), np.inf))
        typical = float(np.median(margins.min(1))) if len(slots) > 1 else 0.0
        cooling = 1 / max(1.0, typical / _TYPICAL_MARGIN)
        workspace.set_head(slots, kernel * cooling, (-centre @ kernel - lengths / 2) * cooling)
        yield from ()

    def _whiten(self, columns: Array) -> Array:
        scatter, freedom, size = self.state.scatter, self.state.freedom, len(columns)
        if scatter is None or freedom < 1 or (trace := float(np.trace(scatter))) < 1e-6:
            return columns * 1e6  # no spread is known, so cooling alone sets the scale
        prior = self.shrinkage * size
        matrix = scatter / (freedom + prior)
        matrix.flat[:: size + 1] += trace / size / freedom * prior / (freedom + prior) + self.ridge
        return np.asarray(np.linalg.solve(matrix, columns))
