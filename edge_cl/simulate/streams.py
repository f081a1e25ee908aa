"""Turn a data set into a stream: which images come when, under what conditions, with what labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_cl.errors import EdgeCLError, suggest
from edge_cl.names import class_name
from edge_cl.records import Array
from edge_cl.simulate.experiment import StreamSettings

LIGHTS = ((1.0, 1.0, 1.0), (0.65, 0.5, 0.35), (0.15, 0.18, 0.3), (1.7, 1.7, 1.5))
"""Gains of red, green and blue: day, a warm lamp, dusk and glare."""


@dataclass(frozen=True)
class Moment:
    """One batch. `given` holds the labels that the learner will get, and -1 where it gets none.

    `meaning` maps each class of the data set to its true label at this moment.
    """

    rows: Array
    task: int
    progress: float
    task_ends: bool
    meaning: Array
    given: Array
    light: int = 0

    @property
    def condition(self) -> tuple[int, bytes]:
        return self.light, self.meaning.tobytes()


@dataclass(frozen=True)
class Stream:
    """`tasks` lists each task's classes. A label comes `delay` batches after its image."""

    moments: Sequence[Moment]
    tasks: Sequence[Array]
    delay: int


def lit(images: Array, light: int) -> Array:
    if not light:
        return images
    gains = np.array(LIGHTS[light], np.float32)
    scaled = images * (gains if images.shape[-1] == 3 else gains.mean())
    return np.asarray(scaled.clip(0, 255), np.uint8)


def _swapped(settings: StreamSettings, names: Sequence[str], classes: Array) -> Array:
    wanted = [class_name(name) for name in settings.swap or ()]
    for name in set(wanted) - set(names):
        raise EdgeCLError(f"'stream.swap': the data has no class '{name}'. {suggest(name, names)}")
    pair = [names.index(name) for name in wanted] or list(classes[:2])
    meaning = np.arange(len(names))
    meaning[pair] = pair[::-1]
    return meaning


def make_stream(
    labels: Array,
    names: Sequence[str],
    settings: StreamSettings,
    seed: int,
    max_batches: int | None = None,
) -> Stream:
    """A visit draws from its task without replacement, so it is never longer than the task."""
    rng, classes, size = np.random.default_rng(seed), np.unique(labels), settings.batch_size
    order = rng.permutation(classes) if settings.class_order == "random" else classes
    tasks = [
        order[i : i + settings.classes_per_task]
        for i in range(0, len(order), settings.classes_per_task)
    ]
    pools = [np.flatnonzero(np.isin(labels, task)) for task in tasks]
    same, moments = np.arange(len(names)), []
    for task in list(range(len(tasks))) * settings.cycles:
        rows = rng.permutation(pools[task])[: size * (settings.batches_per_visit or len(labels))]
        moments += [
            Moment(batch, task, start / len(rows), start + size >= len(rows), same, labels[batch])
            for start in range(0, len(rows), size)
            for batch in [rows[start : start + size]]
        ]
        if max_batches and len(moments) >= max_batches:
            break
    moments = moments[:max_batches]
    swapped = _swapped(settings, names, classes) if settings.change == "swap" else same
    for step, moment in enumerate(moments):
        meaning = swapped if step >= settings.swap_at * len(moments) else same
        given = meaning[labels[moment.rows]]
        if settings.label_noise and len(classes) > 1:
            others = np.searchsorted(classes, given) + rng.integers(1, len(classes), len(given))
            given = np.where(
                rng.random(len(given)) < settings.label_noise, classes[others % len(classes)], given
            )
        if settings.label_fraction < 1:
            given = np.where(rng.random(len(given)) < settings.label_fraction, given, -1)
        light = step * len(LIGHTS) // len(moments) if settings.change == "light" else 0
        moments[step] = replace(moment, meaning=meaning, given=given, light=light)
    return Stream(moments, tasks, settings.label_delay)
