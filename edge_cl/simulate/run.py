"""One strategy on one stream."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from edge_cl.learner.worker import knowledge_of, saving
from edge_cl.learning.loop import Loop
from edge_cl.learning.parts import Training
from edge_cl.learning.settings import Settings
from edge_cl.learning.strategies import make_strategy
from edge_cl.model.backends import open_model
from edge_cl.records import Batch, Example
from edge_cl.simulate.experiment import Contender, Experiment
from edge_cl.simulate.meter import Meter, Stopwatch, peak_memory_mb, reset_peak_memory
from edge_cl.simulate.metrics import Examiner, StepRecord, mean_of
from edge_cl.simulate.streams import Stream
from edge_cl.simulate.world import World
from edge_cl.state.store import Store, keep

SIMULATED = "simulated"
_EXAMS = 60


@dataclass(frozen=True)
class Result:
    """`summary` is the run's entry in `summary.json`."""

    summary: dict[str, Any]
    steps: list[StepRecord]


class Run:
    def __init__(
        self, experiment: Experiment, contender: Contender, seed: int, world: World, stream: Stream
    ) -> None:
        reset_peak_memory()
        self.experiment, self.contender, self.seed = experiment, contender, seed
        self.world, self.stream = world, stream
        model = open_model(world.bundle, experiment.backend, experiment.threads)
        model.get_state()  # loading the runtime is no part of any strategy's cost
        self.meter, self.examiner = Meter(model), Examiner(world, stream, model)
        settings = Settings(**experiment.settings_of(contender))
        self.loop = Loop(self.meter, make_strategy(contender.name, settings, model.spec), seed)
        self.learning, self.training, self.trainings = Stopwatch(), Stopwatch(), 0
        sizes = [len(moment.rows) for moment in stream.moments]
        self._first_ids = list(accumulate([len(world.exemplar_labels) + 1, *sizes]))
        self.steps: list[StepRecord] = []

    def _batch(self, step: int) -> Batch:
        """The labelled examples of a moment. An id is a place in the stream, after the exemplars."""
        moment = self.stream.moments[step]
        latents = self.world.latents(self.world.data.train, moment.rows, moment.light)
        examples = [
            Example(id_, label, latent)
            for id_, (label, latent) in enumerate(
                zip(moment.given.tolist(), latents, strict=True), self._first_ids[step]
            )
            if label >= 0
        ]
        return Batch(examples, True, moment.task, moment.progress, moment.task_ends)

    def _drive(self, start: Callable[[], Training | None]) -> str:
        """Returns the reason for the training, if there was one."""
        with self.learning.running():
            if (training := start()) is None:
                return ""
            with self.training.running():
                deque(training, maxlen=0)
        self.trainings += 1
        return str(self.loop.workspace.events[-1].detail["reason"])

    def _observe(self, step: int) -> str:
        batch = self._batch(step)
        return self._drive(lambda: self.loop.observe(batch))

    def _online_accuracy(self, step: int, observed: bool) -> float:
        """Where the loop has just scored the very same batch, that is not done twice."""
        moment, train = self.stream.moments[step], self.world.data.train
        if observed and self.loop.last_scored:
            predicted = self.loop.last_scored.predicted
        else:
            predicted = self.examiner.predict(
                self.world.latents(train, moment.rows, moment.light), self.loop.workspace
            )
        return float(np.mean(predicted == moment.meaning[train.labels[moment.rows]]))

    def play(self) -> Iterator[None]:
        """Pauses after each batch."""
        world, moments, workspace = self.world, self.stream.moments, self.loop.workspace
        pairs = zip(world.exemplar_labels.tolist(), world.exemplar_latents, strict=True)
        with self.learning.running():
            self.loop.prime(
                range(len(world.known)), [Example(i, *pair) for i, pair in enumerate(pairs, 1)]
            )
        unlabelled = deque(range(len(moments)))
        if self.loop.strategy.sees_future:
            while unlabelled:
                self._observe(unlabelled.popleft())
            self._drive(self.loop.flush)
        every = min(self.experiment.evaluate_every or max(1, len(moments) // _EXAMS), len(moments))
        for step, moment in enumerate(moments):
            due = bool(unlabelled) and unlabelled[0] + self.stream.delay == step
            if due and not self.stream.delay and moment.given.min() >= 0:
                reason = self._observe(unlabelled.popleft())
                online = self._online_accuracy(step, observed=True)
            else:
                online = self._online_accuracy(step, observed=False)
                reason = self._observe(unlabelled.popleft()) if due else ""
            record = StepRecord(step, moment.task, moment.light, len(moment.rows), online, reason)
            record.sgd_steps, record.cpu_seconds = self.meter.sgd_steps, self.learning.cpu_seconds
            self.examiner.meet(moment)
            if step % every == every // 2:  # mid-way, or every exam would fall on a task's end
                record.accuracy, record.current_task_accuracy = self.examiner.examine(
                    moment, workspace, self.trainings
                )
            self.steps.append(record)
            yield
        while unlabelled:
            self._observe(unlabelled.popleft())
        self._drive(self.loop.flush)

    def result(self) -> Result:
        steps, meter, last = self.steps, self.meter, self.stream.moments[-1]
        workspace, examples = self.loop.workspace, sum(record.examples for record in steps)
        final, _ = self.examiner.examine(last, workspace, self.trainings)
        embed_cpu, embed_wall = self.world.embedding_cost(examples)
        events = Counter(event.kind for event in workspace.events)
        summary = {
            "strategy": self.contender.title,
            "seed": self.seed,
            "sgd_steps": meter.sgd_steps,
            "average_accuracy": mean_of([record.accuracy for record in steps]),
            "current_task_accuracy": mean_of([record.current_task_accuracy for record in steps]),
            "online_accuracy": sum(r.online_accuracy * r.examples for r in steps) / examples,
            "final_accuracy": final,
            "forgetting": self.examiner.forgetting(last.task),
            "examples": examples,
            "trainings": self.trainings,
            "rollbacks": events["rolled back"],
            "retirements": events["retired"],
            "memory_examples": len(workspace.remembered()),
            "trained_examples": meter.trained_examples,
            "forward_examples": meter.forward_examples,
            "train_seconds": self.training.seconds,
            "model_seconds": meter.model_seconds + embed_wall,
            "learner_seconds": self.learning.seconds + embed_wall,
            "cpu_seconds": self.learning.cpu_seconds + embed_cpu,
            "peak_rss_mb": peak_memory_mb(),
        }
        return Result(summary, steps)

    def leave_state(self, folder: Path) -> None:
        """A STATE that carries on from here. Of the stream's images it keeps the remembered ones."""
        world, settings = self.world, self.experiment.settings_of(self.contender)
        workspace = self.loop.workspace
        with Store.creating(folder, world.bundle, self.contender.name, settings) as store:
            store.adopt(world.bundle, world.known, (world.exemplar_images, world.exemplar_labels))
            remembered = sorted(e for e in workspace.remembered() if e.id >= self._first_ids[0])
            for slot in sorted(
                {*workspace.state.trained, *workspace.memory.classes} - set(range(len(world.known)))
            ):
                store.classes.add(world.data.names[slot], slot)
            classes = {stored.slot: stored for stored in store.classes.all()}
            for example in remembered:
                step = int(np.searchsorted(self._first_ids, example.id, "right")) - 1
                moment, place = self.stream.moments[step], example.id - self._first_ids[step]
                (pixels,) = world.pixels(
                    world.data.train, moment.rows[place : place + 1], moment.light
                )
                store.examples.add(
                    keep(pixels, pixels.shape), classes[example.label], example_id=example.id
                )
            last_id = self._first_ids[-1] - 1
            store.examples.reserve_ids(last_id)
            with saving(self.loop, store, knowledge_of(self.loop, store), SIMULATED, last_id):
                pass
