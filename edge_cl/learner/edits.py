"""Taking things back: removing and moving examples and classes, and rolling back weights.

Each changes the loop first, and then the tables and the snapshot in one transaction.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import groupby

from edge_cl.errors import EdgeCLError
from edge_cl.learner.worker import Worker
from edge_cl.records import HEAD_BIAS, HEAD_KERNEL
from edge_cl.state.classes import StoredClass
from edge_cl.state.examples import StoredExample


def finish(steps: Iterable[None]) -> None:
    deque(steps, maxlen=0)


def _refit(worker: Worker) -> None:
    finish(worker.drive(worker.loop.refit()))
    worker.publish()


def remove_class(worker: Worker, stored: StoredClass, into: StoredClass | None = None) -> None:
    """With `into`, its examples go there."""
    store = worker.store
    worker.loop.remove(stored.slot)
    _refit(worker)
    worker.note("merged" if into else "deleted class", label=stored.name, into=into and into.name)
    with worker.saving("edited", edit=True):
        for example in reversed(store.examples.of_class(stored)) if into else ():
            store.examples.move(example, into or stored)
        store.classes.delete(stored)


def remove_examples(
    worker: Worker, targets: Mapping[StoredExample, str | None], as_given: bool = False
) -> list[int]:
    """Delete each example, or move it to the class named. Returns the moved ones' new ids.

    A class that is left empty goes too, unless the bundle knows it.
    """
    store, workspace, capacity = worker.store, worker.loop.workspace, worker.model.spec.max_classes
    store.classes.check_room([name for name in targets.values() if name], capacity)
    held = {example.id: example for example in workspace.remembered() + workspace.state.postponed}
    emptied = []
    for label, group in groupby(sorted(targets, key=lambda e: e.label), lambda e: e.label):
        leaving, stored = list(group), store.classes.named(label)
        stays = stored.name_in_bundle is not None or label in targets.values()
        if not stays and len(store.examples.of_class(stored, len(leaving) + 1)) == len(leaving):
            worker.loop.remove(stored.slot)
            emptied.append(stored)
            continue
        examples = [held[e.id] for e in leaving if e.id in held]
        if examples := examples + worker.embed([e for e in leaving if e.id not in held]):
            worker.loop.remove(stored.slot, examples)
    _refit(worker)
    worker.note("edited examples", count=len(targets))
    moved = []
    with worker.saving("edited", edit=True):
        for example, name in targets.items():
            if name:
                target = store.classes.ensure(name, capacity)
                moved.append(store.examples.move(example, target, name if as_given else None))
            else:
                store.examples.delete(example)
        for stored in emptied:
            if not store.examples.of_class(stored, 1):  # a label may have come meanwhile
                store.classes.delete(stored)
    return moved


def roll_back(worker: Worker, snapshot_id: int | None) -> int:
    """Restore a snapshot's weights: by default the last before the present ones. Memories stay.

    A class that is newer than the snapshot keeps its present row of the head.
    """
    snapshots = worker.store.snapshots
    kept = snapshots.all()
    if snapshot_id is None:
        present = snapshots.fingerprint(kept[0])
        origin = min(s.id for s in kept if snapshots.fingerprint(s) == present)
        candidates = [s for s in kept if s.id < origin]
    else:
        candidates = [s for s in kept if s.id == snapshot_id]
    loaded = ((s, parts[0]) for s in candidates if (parts := snapshots.load(s, "model")))
    if (found := next(loaded, None)) is None:
        wanted = "earlier weights" if snapshot_id is None else f"sound snapshot {snapshot_id}"
        raise EdgeCLError(
            f"Found no {wanted}. Kept snapshots: {', '.join(str(s.id) for s in kept)}."
        )
    snapshot, model = found
    newer = [slot for id_, slot in worker.knowledge.slots.items() if id_ not in model["slots"]]
    for name in (HEAD_KERNEL, HEAD_BIAS):
        model["weights"][name][..., newer] = worker.knowledge.weights[name][..., newer]
    worker.model.set_state(model["weights"])
    worker.publish()
    worker.note("restored", snapshot=snapshot.id)
    with worker.saving(f"rolled back to {snapshot.id}"):
        return snapshot.id
