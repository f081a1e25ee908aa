"""The learning loop of one run, with the meters on it."""

from collections import deque
from collections.abc import Callable

from edge_cl.learning.loop import Loop, Strategy
from edge_cl.learning.parts import Training
from edge_cl.records import Model
from edge_cl.simulate.clock import Work
from edge_cl.simulate.feed import Feed
from edge_cl.simulate.meter import Meter, Stopwatch
from edge_cl.simulate.metrics import InService


class Trainee:
    """`reasons` gathers why it trained, until the caller clears it."""

    def __init__(self, model: Model, strategy: Strategy, seed: int, feed: Feed) -> None:
        self.meter, self.feed = Meter(model), feed
        self.loop = Loop(self.meter, strategy, seed)
        self.learning, self.training = Stopwatch(), Stopwatch()
        self.trainings = 0
        self.reasons: list[str] = []

    def prime(self, known: int) -> None:
        with self.learning.running():
            self.loop.prime(range(known), self.feed.exemplars())

    def observe(self, step: int) -> Work:
        batch = self.feed.batch(step)
        return self._drive(
            lambda: self.loop.observe(batch), len(batch.examples) + len(batch.validation)
        )

    def flush(self) -> Work:
        return self._drive(self.loop.flush, 0)

    def _drive(self, start: Callable[[], Training | None], embedded: int) -> Work:
        meter, refits = self.meter, 0
        forward, steps = meter.forward_examples, meter.sgd_steps
        with self.learning.running():
            if (training := start()) is not None:
                with self.training.running():
                    deque(training, maxlen=0)
        if training is not None:
            trained = next(e for e in reversed(self.loop.workspace.events) if e.kind == "trained")
            self.reasons.append(str(trained.detail["reason"]))
            self.trainings += 1
            refits = int(not trained.detail["steps"])
        return Work(embedded, meter.forward_examples - forward, meter.sgd_steps - steps, refits)

    def in_service(self, copy: Model | None = None) -> InService:
        """What it has learned so far. In `copy`, that stays as it is while the learning goes on."""
        if copy:
            copy.set_state(self.meter.inner.get_state())
        classes = sorted(self.loop.workspace.state.trained)
        answering = self.loop.strategy.answering
        return InService(copy or self.meter.inner, classes, self.trainings, answering)
