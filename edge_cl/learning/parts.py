"""The seams of a strategy, and the workspace that its parts share.

A part is a dataclass of settings and other parts. All that it learns is in its `state`: a
dataclass of plain values, arrays and `Example`s, which `checkpoint.py` saves and restores.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from edge_cl.records import (
    HEAD_BIAS,
    HEAD_KERNEL,
    MASKED,
    Array,
    Batch,
    Event,
    Example,
    Inference,
    Model,
    at_rest,
)

Training = Iterator[float]
"""Takes one SGD step each time it is advanced, and gives that step's loss."""


@dataclass(frozen=True)
class Scored:
    """A batch as the model saw it before training on it. `predicted` is -1 while no class is known."""

    batch: Batch
    labels: Array
    logits: Array
    features: Array
    predicted: Array

    @property
    def examples(self) -> Sequence[Example]:
        return self.batch.examples

    @property
    def wrong(self) -> Array:
        return np.asarray(self.predicted != self.labels)


@dataclass(frozen=True)
class Alarm:
    """A reason to train. `error` is the smoothed error rate, the paper's Z*."""

    reason: str
    error: float = 0.0


class Memory(Protocol):
    """The rehearsal memory."""

    @property
    def classes(self) -> dict[int, list[Example]]:
        """The examples of each class that has any."""

    def update(self, scored: Scored, rng: np.random.Generator) -> None: ...


@runtime_checkable
class Answering(Protocol):
    """A part that predicts in the model's place. No STATE or export can hold what it knows."""

    def answer(self, latents: Array, model: Model) -> Inference: ...


@dataclass
class WorkspaceState:
    """`trained` counts, for each class that the model can predict, the examples trained on."""

    seen: int = 0
    replayed: int = 0
    trained: dict[int, int] = field(default_factory=dict)
    postponed: list[Example] = field(default_factory=list)


@dataclass
class Workspace:
    """`batch` is the one that came last. It is not saved."""

    model: Model
    memory: Memory
    rng: np.random.Generator
    state: WorkspaceState = field(default_factory=WorkspaceState)
    events: list[Event] = field(default_factory=list)
    batch: Batch = field(default_factory=lambda: Batch(()))
    answering: Answering | None = None

    def mask(self, slots: Collection[int] | None = None) -> Array:
        """Logit offsets that leave only `slots` in play: by default, the known classes."""
        offsets = np.full(self.model.spec.max_classes, MASKED, np.float32)
        offsets[list(self.state.trained if slots is None else slots)] = 0
        return offsets

    def infer(self, examples: Sequence[Example]) -> Inference:
        latents = latents_of(examples)
        if self.answering:
            return self.answering.answer(latents, self.model)
        return self.model.infer(latents)

    def score(self, batch: Batch) -> Scored:
        inference = self.infer(batch.examples)
        logits = inference.logits + self.mask()
        predicted = logits.argmax(1) if self.state.trained else np.full(len(logits), -1)
        return Scored(batch, labels_of(batch.examples), logits, inference.features, predicted)

    def remembered(self) -> list[Example]:
        return [example for examples in self.memory.classes.values() for example in examples]

    def sample(self, examples: Sequence[Example], count: int) -> list[Example]:
        """At most `count` of them, without replacement."""
        chosen = self.rng.choice(len(examples), min(count, len(examples)), replace=False)
        return [examples[i] for i in chosen]

    def set_head(self, slots: Sequence[int], kernel: Array | float, bias: Array | float) -> None:
        """Overwrite these slots of the head, and bring the optimiser to rest."""
        state = at_rest(self.model.get_state())
        state[HEAD_KERNEL][:, slots], state[HEAD_BIAS][slots] = kernel, bias
        self.model.set_state(state)

    def noise_seed(self) -> int:
        return int(self.rng.integers(1 << 31))

    def report(self, kind: str, **detail: Any) -> None:
        self.events.append(Event(kind, self.state.seen, detail))


class Trigger(Protocol):
    """When to train."""

    def update(self, scored: Scored, workspace: Workspace) -> Alarm | None: ...


class Trainer(Protocol):
    """How to train on the postponed examples."""

    def train(self, alarm: Alarm, workspace: Workspace) -> Training: ...


@runtime_checkable
class Absorbing(Protocol):
    """A part that keeps something of every labelled example, trained on or not."""

    def absorb(self, scored: Scored) -> None: ...


@runtime_checkable
class Opening(Protocol):
    """A part that prepares the head's slots for new classes, which would otherwise start at zero."""

    def open(self, slots: Sequence[int], workspace: Workspace) -> None: ...


@runtime_checkable
class Holding(Protocol):
    """A part that holds examples back from training, until a flush at the latest."""

    @property
    def waiting(self) -> bool: ...


@dataclass(frozen=True)
class Removal:
    """Examples of one class that must leave every memory: all if `scored` is None."""

    label: int
    scored: Scored | None = None

    def keep(self, examples: Sequence[Example]) -> list[Example]:
        gone = {example.id for example in self.scored.examples} if self.scored else None
        return [
            e for e in examples if e.label != self.label or (gone is not None and e.id not in gone)
        ]


@runtime_checkable
class Forgetting(Protocol):
    """A part that holds examples, or something derived from them."""

    def forget(self, removal: Removal) -> None: ...


def latents_of(examples: Sequence[Example]) -> Array:
    return np.array([example.latent for example in examples])


def labels_of(examples: Sequence[Example]) -> Array:
    return np.array([example.label for example in examples], np.int64)


def cross_entropies(logits: Array, labels: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels])
