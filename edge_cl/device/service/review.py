"""A short queue of the frames that are most worth a label. It lives in memory only."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from edge_cl.device.service.frames import Frame
from edge_cl.learner.prediction import Prediction
from edge_cl.records import Array

CAPACITY = 12
KEPT_S = 600.0
_REMEMBERED = 200
_SKETCH = (16, 16)
_SAME_PIXELS = 6.0  # the mean difference of two sketches, of 255: more than noise and flicker


def doubt(prediction: Prediction) -> str | None:
    """Why a frame deserves a look. While no class is known, none does."""
    if prediction.best is None:
        return None
    if prediction.label is None:
        return "unlike"
    return "uncertain" if prediction.unsure else None


@dataclass(frozen=True)
class _Look:
    """Pixels tell a scene that has not moved; features tell the same thing in another place."""

    sketch: Array
    direction: Array

    @classmethod
    def of(cls, frame: Frame) -> "_Look":
        sketch = frame.image.resize(_SKETCH, Image.Resampling.BOX).convert("RGB")
        features = frame.prediction.features
        return cls(np.asarray(sketch, np.int16), features / (np.linalg.norm(features) or 1.0))

    def is_like(self, other: "_Look", threshold: float) -> bool:
        return bool(
            1 - self.direction @ other.direction < threshold
            or np.abs(self.sketch - other.sketch).mean() < _SAME_PIXELS
        )


@dataclass(frozen=True)
class _Entry:
    frame: Frame
    look: _Look
    since: float


class ReviewQueue:
    """When it is full, a frame must have waited `KEPT_S` before a newer one takes its place.

    So the queue holds still while someone works through it, and is never days old.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._settled: deque[_Look] = deque(maxlen=_REMEMBERED)

    def __len__(self) -> int:
        return len(self._entries)

    def has_room(self) -> bool:
        entries = list(self._entries.values())
        return len(entries) < CAPACITY or self._clock() - entries[0].since >= KEPT_S

    def offer(self, frame: Frame, threshold: float) -> None:
        """Frames whose features are within `threshold` of each other are near-duplicates."""
        with self._lock:
            if not doubt(frame.prediction) or not self.has_room():
                return
            look = _Look.of(frame)
            known = [entry.look for entry in self._entries.values()] + list(self._settled)
            if any(look.is_like(other, threshold) for other in known):
                return
            if len(self._entries) >= CAPACITY:
                del self._entries[next(iter(self._entries))]
            self._entries[frame.id] = _Entry(frame, look, self._clock())

    def frames(self) -> list[Frame]:
        """Oldest first."""
        with self._lock:
            return [entry.frame for entry in self._entries.values()]

    def get(self, frame_id: str) -> Frame | None:
        entry = self._entries.get(frame_id)
        return entry.frame if entry else None

    def update(self, frame: Frame) -> None:
        """Take a newer prediction for a queued frame, which leaves if it is no longer in doubt."""
        with self._lock:
            if entry := self._entries.get(frame.id):
                self._entries[frame.id] = replace(entry, frame=frame, look=_Look.of(frame))
                if not doubt(frame.prediction):
                    del self._entries[frame.id]

    def settle(self, frame_id: str) -> None:
        """It was labelled or dismissed, so its like does not come back."""
        with self._lock:
            if entry := self._entries.pop(frame_id, None):
                self._settled.append(entry.look)
