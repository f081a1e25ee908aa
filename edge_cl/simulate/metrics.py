"""Scoring the test set, and the figures that sum a run up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_cl.learning.parts import Workspace
from edge_cl.records import Array, Model
from edge_cl.simulate.streams import Moment, Stream
from edge_cl.simulate.world import World

_CHUNK = 1024


@dataclass
class StepRecord:
    """A row of `steps.csv`. Accuracies on the test set are None where it was not scored."""

    step: int
    task: int
    light: int
    examples: int
    online_accuracy: float
    trained: str = ""
    sgd_steps: int = 0
    cpu_seconds: float = 0.0
    accuracy: float | None = None
    current_task_accuracy: float | None = None


@dataclass
class Examiner:
    """Scores the test images of the classes met so far, under the stream's present conditions."""

    world: World
    stream: Stream
    model: Model
    task_accuracies: dict[int, list[float]] = field(default_factory=dict)
    _met: set[int] = field(default_factory=set)
    _last: tuple[Any, Array] | None = None

    def meet(self, moment: Moment) -> None:
        if moment.task not in self.task_accuracies:
            self.task_accuracies[moment.task] = []
            self._met.update(self.stream.tasks[moment.task].tolist(), range(len(self.world.known)))

    def predict(self, latents: Sequence[Array], workspace: Workspace) -> Array:
        if not workspace.state.trained or not len(latents):
            return np.full(len(latents), -1)
        chunks = (np.array(latents[i : i + _CHUNK]) for i in range(0, len(latents), _CHUNK))
        return np.concatenate(
            [(self.model.infer(x).logits + workspace.mask()).argmax(1) for x in chunks]
        )

    def examine(
        self, moment: Moment, workspace: Workspace, trainings: int
    ) -> tuple[float | None, float | None]:
        """Accuracy on all those classes, and on the current task's."""
        test = self.world.data.test
        rows = np.flatnonzero(np.isin(test.labels, list(self._met)))
        if self._last is None or self._last[0] != (trainings, moment.light, len(rows)):
            predicted = self.predict(self.world.latents(test, rows, moment.light), workspace)
            self._last = (trainings, moment.light, len(rows)), predicted
        right, by_task = self._last[1] == moment.meaning[test.labels[rows]], {}
        for task, history in self.task_accuracies.items():
            if (own := np.isin(test.labels[rows], self.stream.tasks[task])).any():
                by_task[task] = float(right[own].mean())
                history.append(by_task[task])
        return float(right.mean()) if len(rows) else None, by_task.get(moment.task)

    def forgetting(self, last_task: int) -> float:
        """How far each other task ends below its best, on average (Chaudhry et al., 2018)."""
        drops = [
            max(h) - h[-1] for task, h in self.task_accuracies.items() if h and task != last_task
        ]
        return float(np.mean(drops)) if drops else 0.0


def mean_of(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if present else None
