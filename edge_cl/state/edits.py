"""Edits of classes and examples. Each is one action in the journal, and needs no training."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from edge_cl.errors import DiskFullError, EdgeCLError
from edge_cl.state.actions import Action
from edge_cl.state.examples import StoredExample
from edge_cl.state.images import ERASED_AT_ONCE
from edge_cl.state.journal import new_uid
from edge_cl.state.labels import Labels
from edge_cl.state.store import Store

log = logging.getLogger(__name__)

KEPT_DAYS = 7
"""How long a deleted example can be brought back."""


@dataclass(frozen=True)
class Undone:
    """What an undo did. `id` is its own action's, and undoing that one redoes `actions`.

    `unrecoverable` counts the examples that did not come back, because they had been purged.
    """

    id: int
    actions: list[Action]
    unrecoverable: int


@dataclass(frozen=True)
class Edits:
    store: Store

    @contextmanager
    def _action(self) -> Iterator[int]:
        with self.store.database.transaction():
            yield self.store.journal.next_action()
            self.store.update_tables()

    def rename(self, label: str, name: str) -> None:
        with self._action() as action:
            stored = self.store.classes.named(label)
            if name == label:
                return
            if self.store.classes.find(name):
                raise EdgeCLError(
                    f"There is a class '{name}' already. To join the two, merge them."
                )
            body = {"class": stored.uid, "to": name}
            self.store.journal.append("rename", body, name=label, action=action)

    def merge(self, label: str, into: str) -> None:
        with self._action() as action:
            source, target = self.store.classes.named(label), self.store.classes.named(into)
            if source == target:
                raise EdgeCLError(f"Cannot merge '{label}' into itself.")
            count = len(self.store.examples.of_class(source))
            body = {"class": source.uid, "into": target.uid, "to": into, "count": count}
            self.store.journal.append("merge", body, name=label, action=action)

    def delete_class(self, label: str) -> None:
        with self._action() as action:
            stored = self.store.classes.named(label)
            body = {"class": stored.uid, "count": len(self.store.examples.of_class(stored))}
            self.store.journal.append("delete class", body, name=label, action=action)

    def relabel(self, example_id: int, name: str) -> None:
        with self._action() as action:
            if (example := self.store.examples.get(example_id)).label == name:
                return
            stored = self.store.classes.find(name)
            body = {"example": example.uid, "class": stored.uid if stored else new_uid()}
            self.store.journal.append("relabel", body, name=name, action=action)
            if not example.has_image and self.store.features().get(example_id) is None:
                log.warning(
                    "The image of example %d is gone, so the model cannot learn its new label. "
                    "Teach a picture like it instead.",
                    example_id,
                )

    def delete(self, example_ids: Sequence[int]) -> None:
        with self._action() as action:
            for example in map(self.store.examples.get, dict.fromkeys(example_ids)):
                body = {"example": example.uid}
                self.store.journal.append("delete", body, name=example.label, action=action)

    def retire(self, evidence: Mapping[int, Sequence[int]]) -> set[int]:
        """Retire what each class had before the examples given for it. Both are ids."""
        with self._action() as action:
            old, runs, names = [], {}, []
            for stored in self.store.classes.all():
                if ids := evidence.get(stored.id):
                    examples = self.store.examples.of_class(stored)
                    old += [e for e in examples if e.id < min(ids) and not e.retired]
                    runs[stored.uid] = [e.uid for e in examples if e.id in ids]
                    names.append(stored.name)
            body = {"examples": [e.uid for e in old], "evidence": runs, "names": names}
            self.store.journal.append("retire", body, action=action)
        return {example.id for example in old}

    def undo(self, action_id: int | None, since: int | None) -> Undone:
        store = self.store
        with store.database.transaction():
            actions, own_id = store.actions.to_undo(action_id, since), store.journal.next_action()
            before = Labels.of(store.journal.entries())
            keys = store.actions.keys(actions[-1].id, actions[0].id)
            store.journal.append("undo", {"actions": keys}, action=own_id)
            after = store.update_tables()
            lost = max(0, after.unrecoverable - before.unrecoverable)
            if lost and (after.examples, after.classes) == (before.examples, before.classes):
                raise EdgeCLError(
                    f"Action {actions[-1].id} cannot be undone: its examples are gone for good. "
                    "To undo another, give its number, which `edge-cl actions` lists."
                )
        return Undone(own_id, actions, lost)

    def expired(self) -> list[StoredExample]:
        limit = datetime.now(timezone.utc) - timedelta(days=KEPT_DAYS)
        return self.store.examples.deleted(limit.isoformat(timespec="seconds"))

    def purge(self, examples: Sequence[StoredExample]) -> None:
        """Erase deleted examples from the file, and from the snapshots before the newest."""
        if not examples:
            return
        store, chosen = self.store, {example.uid for example in examples}
        try:
            with store.database.transaction():
                uids = [e.uid for e in store.examples.deleted() if e.uid in chosen]
                store.journal.append("purge", {"examples": uids})
                store.update_tables()
                store.snapshots.prune()
        except DiskFullError:  # a transaction needs as much space as it changes
            if len(examples) <= ERASED_AT_ONCE:
                raise
            self.purge(examples[: len(examples) // 2])
            self.purge(examples[len(examples) // 2 :])
        store.database.shrink(slack_pages=0)
