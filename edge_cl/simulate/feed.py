"""A stream as the loop's `Batch`es, and the way back from an example to its image."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from edge_cl.records import Array, Batch, Example
from edge_cl.simulate.streams import Moment, Stream
from edge_cl.simulate.world import World


def _rows(moment: Moment) -> Array:
    return np.concatenate([moment.validation, moment.rows])


class Feed:
    """Ids count from 1: the bundle's exemplars, then each moment's validation examples and its own."""

    def __init__(self, world: World, stream: Stream) -> None:
        self._world, self._moments = world, stream.moments
        sizes = [len(moment.validation) + len(moment.rows) for moment in stream.moments]
        self._first_ids = list(accumulate([len(world.exemplar_labels) + 1, *sizes]))
        self.ids = range(self._first_ids[0], self._first_ids[-1])
        """Those of the stream."""

    def exemplars(self) -> list[Example]:
        pairs = zip(self._world.exemplar_labels.tolist(), self._world.exemplar_latents, strict=True)
        return [Example(id_, *pair) for id_, pair in enumerate(pairs, 1)]

    def batch(self, step: int) -> Batch:
        """The moment's examples that get a label."""
        moment, train = self._moments[step], self._world.data.train
        labels = [*moment.meaning[train.labels[moment.validation]].tolist(), *moment.given.tolist()]
        pairs = zip(labels, self._world.latents(train, _rows(moment), moment.light), strict=True)
        examples = [Example(id_, *pair) for id_, pair in enumerate(pairs, self._first_ids[step])]
        held = len(moment.validation)
        return Batch(
            [example for example in examples[held:] if example.label >= 0],
            task=moment.task,
            task_progress=moment.progress,
            task_ends=moment.task_ends,
            validation=tuple(examples[:held]),
        )

    def pixels(self, example: Example) -> Array:
        step = bisect_right(self._first_ids, example.id) - 1
        moment = self._moments[step]
        row = _rows(moment)[[example.id - self._first_ids[step]]]
        return np.asarray(self._world.pixels(self._world.data.train, row, moment.light)[0])
