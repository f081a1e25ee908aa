"""The learning loop: Algorithm 1 of Davalas et al., for the simulator and the device alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from edge_cl.learning.parts import (
    Absorbing,
    Alarm,
    Answering,
    Forgetting,
    Holding,
    Memory,
    Opening,
    Removal,
    Scored,
    Trainer,
    Training,
    Trigger,
    Workspace,
)
from edge_cl.learning.retirement import Retirement
from edge_cl.records import Batch, Example, Model


@dataclass(frozen=True)
class Strategy:
    """When to train, how, and what to remember. Without a trainer, nothing is ever learned."""

    trigger: Trigger
    trainer: Trainer | None
    memory: Memory
    max_postponed: int
    retirement: Retirement | None = None
    sees_future: bool = False

    @property
    def answering(self) -> Answering | None:
        return self.trainer if isinstance(self.trainer, Answering) else None


def parts_of(part: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The part and every part inside it, each under its dotted path."""
    yield path, part
    for field in fields(part):
        if field.name != "state" and is_dataclass(inner := getattr(part, field.name)):
            yield from parts_of(inner, f"{path}.{field.name}".lstrip("."))


class Loop:
    def __init__(self, model: Model, strategy: Strategy, seed: int = 0) -> None:
        self.strategy = strategy
        self.workspace = Workspace(
            model, strategy.memory, np.random.default_rng(seed), answering=strategy.answering
        )
        self.last_scored: Scored | None = None
        parts = [part for _, part in parts_of(strategy)]
        self._absorbing = [part for part in parts if isinstance(part, Absorbing)]
        self._forgetting = [part for part in parts if isinstance(part, Forgetting)]
        self._holding = [part for part in parts if isinstance(part, Holding)]
        self._opening = next((part for part in parts if isinstance(part, Opening)), None)

    def observe(self, batch: Batch) -> Training | None:
        """Score the batch, postpone it, and return a training if one is due.

        The caller drives the training. One that is dropped half way loses no label.
        """
        if not batch.examples:
            return None
        strategy, workspace = self.strategy, self.workspace
        workspace.batch = batch
        scored = self.last_scored = workspace.score(batch)
        workspace.state.seen += len(batch.examples)
        self._take_in(scored)
        alarm = strategy.trigger.update(scored, workspace)
        for recent in strategy.retirement.update(scored) if strategy.retirement else ():
            self._retire(recent)
            alarm = Alarm("a class changed")
        if alarm is None and len(workspace.state.postponed) >= strategy.max_postponed:
            alarm = Alarm("buffer full")
        return self._train(alarm) if alarm and workspace.state.postponed else None

    def flush(self) -> Training | None:
        """A training on whatever waits."""
        waiting = self.workspace.state.postponed or any(part.waiting for part in self._holding)
        return self._train(Alarm("flush")) if waiting else None

    def _train(self, alarm: Alarm) -> Training:
        workspace, state, steps, loss = self.workspace, self.workspace.state, 0, None
        if new := sorted({example.label for example in state.postponed} - state.trained.keys()):
            if self._opening:
                self._opening.open(new, workspace)
            else:
                workspace.set_head(new, 0.0, 0.0)  # a reused slot inherits nothing
            state.trained |= dict.fromkeys(new, 0)
        for loss in self.strategy.trainer.train(alarm, workspace) if self.strategy.trainer else ():
            steps += 1
            yield loss
        for example in state.postponed:
            state.trained[example.label] += 1
        workspace.report(
            "trained", reason=alarm.reason, steps=steps, examples=len(state.postponed), loss=loss
        )
        state.postponed = []

    def _take_in(self, scored: Scored, postpone: bool = True) -> None:
        if postpone and self.strategy.trainer:
            self.workspace.state.postponed += scored.examples
        self.strategy.memory.update(scored, self.workspace.rng)
        for part in self._absorbing:
            part.absorb(scored)

    def _forget(self, removal: Removal) -> None:
        state = self.workspace.state
        state.postponed = removal.keep(state.postponed)
        for part in self._forgetting:
            part.forget(removal)

    def _retire(self, recent: Sequence[Example]) -> None:
        """The class now means what its `recent` examples show. All its older ones go."""
        self._forget(Removal(recent[0].label))
        self._take_in(self.workspace.score(Batch(recent)))
        self.workspace.state.trained[recent[0].label] = 0
        self.workspace.report("retired", slot=recent[0].label, before_example=recent[0].id)

    def prime(self, known: Sequence[int], exemplars: Sequence[Example]) -> None:
        """Start from a model that knows these classes, and from examples that it learned them on."""
        trained = self.workspace.state.trained
        trained |= dict.fromkeys(known, 0)
        for start in range(0, len(exemplars), 256):
            self._take_in(
                self.workspace.score(Batch(exemplars[start : start + 256])), postpone=False
            )
        for example in exemplars:
            trained[example.label] += 1

    def remove(self, label: int, examples: Sequence[Example] | None = None) -> None:
        """Take these examples of a class out of every memory; without `examples`, the class."""
        self._forget(Removal(label, self.workspace.score(Batch(examples)) if examples else None))
        if examples is None:
            self.workspace.state.trained.pop(label, None)

    def refit(self) -> Training | None:
        """A training after a removal, on what is still remembered if nothing waits."""
        state = self.workspace.state
        if self.strategy.trainer and not state.postponed:
            state.postponed = self.workspace.sample(self.workspace.remembered(), 64)
        return self._train(Alarm("edit")) if state.postponed else None
