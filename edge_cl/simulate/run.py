"""One strategy on one stream."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edge_cl.boards import Board, estimate_memory_mb
from edge_cl.learner.worker import knowledge_of, saving
from edge_cl.learning.settings import Settings
from edge_cl.learning.strategies import make_strategy
from edge_cl.model.backends import BundleModel, open_model
from edge_cl.simulate import metrics
from edge_cl.simulate.clock import Clock
from edge_cl.simulate.delivery import AtOnce, OnTheClock
from edge_cl.simulate.experiment import Contender, Experiment
from edge_cl.simulate.feed import Feed
from edge_cl.simulate.meter import peak_memory_mb, reset_peak_memory
from edge_cl.simulate.metrics import Examiner, StepRecord, TaskRecord, mean_of
from edge_cl.simulate.streams import Moment, Stream
from edge_cl.simulate.trainee import Trainee
from edge_cl.simulate.world import World
from edge_cl.state.store import Store, keep

SIMULATED = "simulated"


def _exam_interval(batches: int) -> int:
    """60 exams of a long stream. A short one gets fewer, or they would outweigh the learning."""
    return max(1, batches // 60, min(5, batches // 20))


@dataclass(frozen=True)
class Result:
    """`summary` is the run's entry in `summary.json`."""

    summary: dict[str, Any]
    steps: list[StepRecord]
    tasks: list[TaskRecord] = field(default_factory=list)


class Run:
    def __init__(
        self,
        experiment: Experiment,
        contender: Contender,
        seed: int,
        world: World,
        stream: Stream,
        board: Board | None = None,
    ) -> None:
        reset_peak_memory()
        self.experiment, self.contender, self.seed = experiment, contender, seed
        self.world, self.stream, self.feed = world, stream, Feed(world, stream)
        self._settings, model = experiment.settings_of(contender), self._open_model()
        strategy = make_strategy(contender.name, Settings(**self._settings), model.spec)
        self.trainee = Trainee(model, strategy, seed, self.feed)
        self.loop, self.meter = self.trainee.loop, self.trainee.meter
        self.examiner = Examiner(world, stream, experiment.test_per_class)
        self.clock = Clock(board, world.bundle.manifest, stream, experiment.rate) if board else None
        self.steps: list[StepRecord] = []

    def _open_model(self) -> BundleModel:
        model = open_model(self.world.bundle, self.experiment.backend, self.experiment.threads)
        model.get_state()  # loading the runtime is no part of any strategy's cost
        return model

    def _live(self, step: int, delivery: AtOnce | OnTheClock) -> StepRecord:
        """Predict a batch, then let its time pass."""
        moment, train = self.stream.moments[step], self.world.data.train
        if self._scores_it_first(moment):
            queued = delivery.advance(step)
            assert self.loop.last_scored
            predicted = self.loop.last_scored.predicted
        else:
            latents = self.world.latents(train, moment.rows, moment.light)
            predicted = metrics.top(delivery.service.logits(latents))
            queued = delivery.advance(step)
        return StepRecord(
            step,
            moment.task,
            moment.light,
            len(moment.rows),
            float(np.mean(predicted == moment.meaning[train.labels[moment.rows]])),
            "; ".join(dict.fromkeys(self.trainee.reasons)),
            self.meter.sgd_steps,
            self.trainee.learning.cpu_seconds,
            replayed_examples=self.loop.workspace.state.replayed,
            queued_labels=queued,
        )

    def _scores_it_first(self, moment: Moment) -> bool:
        """Whether the loop predicts this very batch with the weights in service, so we need not."""
        apart = self.clock or self.stream.delay or self.loop.strategy.sees_future
        return not apart and moment.given.min() >= 0

    def play(self) -> Iterator[None]:
        """Pauses after each batch."""
        moments = self.stream.moments
        self.trainee.prime(len(self.world.known))
        delivery: AtOnce | OnTheClock = AtOnce(self.trainee, self.stream)
        if self.clock:
            delivery = OnTheClock(self.trainee, self.stream, self.clock, self._open_model())
        if self.loop.strategy.sees_future:
            delivery.finish()
        every = min(self.experiment.evaluate_every or _exam_interval(len(moments)), len(moments))
        for step, moment in enumerate(moments):
            self.trainee.reasons.clear()
            record = self._live(step, delivery)
            self.examiner.meet(moment)
            if step % every == every // 2:  # mid-way, or every exam would fall on a task's end
                scores = self.examiner.examine(step, delivery.service)
                record.accuracy, record.current_task_accuracy = scores
            self.steps.append(record)
            yield
        delivery.finish()

    def _accuracies(self) -> dict[str, Any]:
        steps, records, last = self.steps, self.examiner.records, len(self.steps) - 1
        records[:] = [record for record in records if record.step != last]
        final, _ = self.examiner.examine(last, self.trainee.in_service())
        right = sum(record.online_accuracy * record.examples for record in steps)
        return {
            "average_accuracy": mean_of([record.accuracy for record in steps]),
            "current_task_accuracy": mean_of([record.current_task_accuracy for record in steps]),
            "online_accuracy": right / sum(record.examples for record in steps),
            "final_accuracy": final,
            "forgetting": metrics.forgetting(records, steps[-1].task),
            "tasks": [[self.world.data.names[slot] for slot in t] for t in self.stream.tasks],
            "task_accuracies": metrics.task_accuracies(records, len(self.stream.tasks)),
        }

    def _on_the_board(self, clock: Clock) -> dict[str, Any]:
        board = clock.board
        memory_mb = estimate_memory_mb(self.world.bundle.manifest, self._settings, board.backend)
        return clock.summary() | {
            "max_queued_labels": max(record.queued_labels or 0 for record in self.steps),
            "fits_memory": memory_mb <= board.memory_budget_mb,
            "memory_mb": memory_mb,
            "memory_budget_mb": board.memory_budget_mb,
        }

    def result(self) -> Result:
        meter, trainee, workspace = self.meter, self.trainee, self.loop.workspace
        accuracies, examples = self._accuracies(), sum(record.examples for record in self.steps)
        embed_cpu, embed_wall = self.world.embedding_cost(examples)
        events = Counter(event.kind for event in workspace.events)
        summary = {
            "strategy": self.contender.title,
            "seed": self.seed,
            "sgd_steps": meter.sgd_steps,
            **accuracies,
            "examples": examples,
            "labelled_examples": workspace.state.seen,
            "replayed_examples": workspace.state.replayed,
            "recognised_tasks": events["task created"],
            "trainings": trainee.trainings,
            "rollbacks": events["rolled back"],
            "retirements": events["retired"],
            "diverged": not all(np.isfinite(value).all() for value in meter.get_state().values()),
            "memory_examples": len(workspace.remembered()),
            "trained_examples": meter.trained_examples,
            "forward_examples": meter.forward_examples,
            "train_seconds": trainee.training.seconds,
            "model_seconds": meter.model_seconds + embed_wall,
            "learner_seconds": trainee.learning.seconds + embed_wall,
            "cpu_seconds": trainee.learning.cpu_seconds + embed_cpu,
            "peak_rss_mb": peak_memory_mb(),
        }
        if self.clock:
            summary["board"] = self._on_the_board(self.clock)
        return Result(summary, self.steps, self.examiner.records)

    def leave_state(self, folder: Path) -> None:
        """A STATE that carries on from here. Of the stream's images it keeps the remembered ones."""
        world, workspace, ids = self.world, self.loop.workspace, self.feed.ids
        with Store.creating(folder, world.bundle, self.contender.name, self._settings) as store:
            store.adopt(world.bundle, world.known, (world.exemplar_images, world.exemplar_labels))
            slots = {*workspace.state.trained, *workspace.memory.classes}
            for slot in sorted(slots - set(range(len(world.known)))):
                store.classes.add(world.data.names[slot], slot)
            classes = {stored.slot: stored for stored in store.classes.all()}
            remembered = {e.id: e for e in workspace.remembered() if e.id in ids}
            for id_, example in sorted(remembered.items()):
                pixels = self.feed.pixels(example)
                store.examples.add(
                    keep(pixels, pixels.shape), classes[example.label], example_id=id_
                )
            store.examples.reserve_ids(ids[-1])
            with saving(self.loop, store, knowledge_of(self.loop, store), SIMULATED, ids[-1]):
                pass
