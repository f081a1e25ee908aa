"""Feeds the journal of labelled examples to the loop, and snapshots what it has learned."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile

import numpy as np

from edge_cl.config import validate
from edge_cl.data.images import to_pixels
from edge_cl.errors import ImageError
from edge_cl.learner.knowledge import Knowledge
from edge_cl.learning import checkpoint
from edge_cl.learning.familiarity import Familiarity
from edge_cl.learning.loop import Loop
from edge_cl.learning.parts import Training
from edge_cl.learning.settings import Settings
from edge_cl.learning.strategies import make_strategy
from edge_cl.model.backends import BundleModel
from edge_cl.records import VELOCITY, Batch, Event, Example, at_rest
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import Store

log = logging.getLogger(__name__)


def knowledge_of(loop: Loop, store: Store) -> Knowledge:
    workspace = loop.workspace
    slots = {c.id: c.slot for c in store.classes.all() if c.slot in workspace.state.trained}
    return Knowledge(at_rest(workspace.model.get_state()), slots, Familiarity.of(workspace))


@contextmanager
def saving(
    loop: Loop,
    store: Store,
    knowledge: Knowledge,
    reason: str,
    last_example: int,
    edit: bool = False,
) -> Iterator[None]:
    """Store a snapshot of the loop, in one transaction with whatever the block writes."""
    state = loop.workspace.model.get_state()
    velocities = {name: value for name, value in state.items() if name.startswith(VELOCITY)}
    parts = knowledge.parts()
    parts["loop"] = checkpoint.save(loop) | {"velocities": velocities}
    with store.snapshots.saving(reason, last_example, parts, only_whole=edit):
        yield


class Worker:
    """Owns the training interpreter. One thread uses it at a time.

    It starts from the newest sound snapshot, or else from the bundle, and reads the journal from
    there: so a crash or a damaged snapshot costs time, and no label.
    """

    def __init__(
        self, store: Store, model: BundleModel, publish: Callable[[Knowledge], None]
    ) -> None:
        self.store, self.model, self._publish = store, model, publish
        settings = validate(Settings, store.database.get("settings"), store.folder)
        self.loop = Loop(model, make_strategy(store.database.get("strategy"), settings, model.spec))
        self.last_example = 0
        self.unsaved: list[Event] = []
        self.dirty = False
        self._right = self._scored = 0
        self._interrupted = False
        self._resume()
        self.publish()

    def _resume(self) -> None:
        store = self.store
        for snapshot in store.snapshots.all():
            if parts := store.snapshots.load(snapshot, "model", "loop"):
                self.model.set_state(parts[0]["weights"] | parts[1]["velocities"])
                checkpoint.restore(self.loop, parts[1])
                self.last_example = snapshot.last_example
                return
            if snapshot.whole:
                log.warning("Snapshot %d is damaged. What it held is learned again.", snapshot.id)
                self.dirty = True
        known = [c.slot for c in store.classes.all() if c.name_in_bundle is not None]
        self.loop.prime(known, self.embed(store.examples.from_bundle()))
        self.dirty = True

    def embed(self, stored: Sequence[StoredExample]) -> list[Example]:
        """Those whose images are still kept and sound."""
        examples, shape = [], self.model.bundle.manifest.input_shape
        for example in stored:
            try:
                if image := self.store.examples.image(example.id):
                    latent = self.model.embed(to_pixels(image, shape)[None])[0]
                    examples.append(Example(example.id, example.slot, latent))
            except ImageError:
                log.warning("The stored image of example %d is damaged.", example.id)
        return examples

    def work(self, flush: bool) -> Iterator[None]:
        """Learn from the journal, pausing after each batch and each SGD step."""
        if self._interrupted:
            yield from self.drive(self.loop.flush())
        while entries := self.store.examples.after(self.last_example, self.model.spec.batch_size):
            kind = entries[0].representative
            entries = list(takewhile(lambda entry: entry.representative == kind, entries))  # noqa: B023
            batch = Batch(self.embed(entries), kind)
            training = self.loop.observe(batch)
            self.last_example, self.dirty = entries[-1].id, True
            if batch.examples and self.loop.last_scored:
                self._scored += len(batch.examples)
                self._right += int((~self.loop.last_scored.wrong).sum())
            yield from self.drive(training)
            yield
        if flush:
            yield from self.drive(self.loop.flush())

    def drive(self, training: Training | None) -> Iterator[None]:
        if training is None:
            return
        self.dirty = self._interrupted = True
        before = self.model.get_state()
        for _ in training:
            yield
        self._interrupted = False
        if not all(np.isfinite(value).all() for value in self.model.get_state().values()):
            self.model.set_state(before)
            self.loop.workspace.report("rolled back", reason="diverged")
        self._collect_events()
        self.publish()

    def _collect_events(self) -> None:
        names = {stored.slot: stored.name for stored in self.store.classes.all()}
        for event in self.loop.workspace.events:
            detail = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in event.detail.items()
            }
            if event.kind == "trained" and self._scored:
                detail["accuracy"], self._right, self._scored = self._right / self._scored, 0, 0
            if event.kind == "retired":
                detail["label"] = names.get(event.detail["slot"])
                log.warning(
                    "'%s' has changed its meaning: its older examples are retired.", detail["label"]
                )
            if event.kind == "rolled back":
                log.warning("An update %s, and was rolled back.", detail["reason"])
            self.unsaved.append(replace(event, detail=detail))
        self.loop.workspace.events.clear()

    def publish(self) -> None:
        self.knowledge = knowledge_of(self.loop, self.store)
        self._publish(self.knowledge)

    def note(self, kind: str, **detail: object) -> None:
        self.unsaved.append(Event(kind, self.loop.workspace.state.seen, detail))

    @contextmanager
    def saving(self, reason: str, edit: bool = False) -> Iterator[None]:
        with saving(self.loop, self.store, self.knowledge, reason, self.last_example, edit):
            yield
            self.store.log(self.unsaved)
            self.store.examples.enforce_quota(int(self.store.quota_mb * 1e6), self.last_example)
        self.unsaved, self.dirty = [], False

    def save(self, reason: str = "learned") -> None:
        """An interrupted training is not saved. The journal brings it back."""
        if self.dirty and not self._interrupted:
            with self.saving(reason):
                pass
