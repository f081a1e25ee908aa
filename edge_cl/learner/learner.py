"""`Learner`, the Python interface to a STATE."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_cl.config import merged, validate
from edge_cl.data.images import ImageSource, to_pixels
from edge_cl.errors import EdgeCLError, ImageError, StateBusyError, StorageError
from edge_cl.learner import edits
from edge_cl.learner.intake import Receipt, paired, take_in
from edge_cl.learner.knowledge import Knowledge, Oracle, Prediction
from edge_cl.learner.worker import Worker
from edge_cl.learning import strategies
from edge_cl.learning.settings import Settings
from edge_cl.model.backends import open_model
from edge_cl.model.bundle import Bundle
from edge_cl.model.export import Export, export
from edge_cl.names import class_name
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import Store, is_state

if TYPE_CHECKING:
    from typing_extensions import Self

PathLike = str | os.PathLike[str]
_CHUNK = 128
_CHUNKS_PER_SNAPSHOT = 32
_INT8_IMAGES = 400


class Learner:
    """A classifier that keeps learning, and keeps what it learns in a folder.

    Any thread may call it, and `predict` answers while another thread trains. Many processes can
    read a STATE; the first call that writes makes this one its only writer until `close`.
    """

    def __init__(self, store: Store, backend: str, threads: int | None) -> None:
        self._store, self._backend, self._threads = store, backend, threads
        self._lock = threading.RLock()
        self._worker: Worker | None = None
        self._use_bundle()

    @classmethod
    def open(
        cls,
        state: PathLike,
        model: PathLike | None = None,
        *,
        strategy: str | None = None,
        settings: Mapping[str, Any] | None = None,
        quota_mb: float | None = None,
        backend: str = "litert",
        threads: int | None = None,
    ) -> "Learner":
        """Open a STATE, or create it from the bundle `model`.

        For one that exists, `model`, `strategy` and `settings` must be its own: `relearn` changes them.
        """
        folder, name = Path(state).expanduser(), strategy and strategies.canonical(strategy)
        validate(Settings, settings or {}, "settings")
        if quota_mb is not None and not 0 < quota_mb < 1e9:
            raise EdgeCLError(f"The quota must be a positive number of MB, found {quota_mb}.")
        bundle = Bundle.open(Path(model).expanduser()) if model else None
        if bundle and not is_state(folder):
            _create(folder, bundle, name or strategies.DEFAULT, settings or {}, backend)
        store = Store(folder)
        try:
            _check_unchanged(store, bundle, name, settings)
            learner = cls(store, backend, threads)
            if quota_mb is not None and quota_mb != store.quota_mb:
                store.database.claim()
                store.database.put("quota_mb", quota_mb)
            learner._load()
        except BaseException:
            store.close()
            raise
        return learner

    def _use_bundle(self) -> None:
        self._bundle = self._store.bundle()
        open_model(self._bundle, self._backend)  # only checks that the backend can run it
        self._oracle = Oracle(self._bundle, self._threads)

    def _load(self) -> None:
        """Use the newest sound snapshot. If labels are newer still, and nobody is on it, catch up."""
        store, found = self._store, Knowledge.newest(self._store)
        if found:
            self._publish(found[1])
            if (
                not store.examples.after(found[0].last_example, 1)
                and store.snapshots.all()[0] == found[0]
            ):
                return
        try:
            with self._writing() as worker:
                edits.finish(worker.work(flush=True))
                worker.dirty = True
                worker.save()
        except (StateBusyError, StorageError):
            if self._oracle.current is None:
                raise
        finally:
            self._worker = None
            store.database.release()

    def _publish(self, knowledge: Knowledge) -> None:
        self._oracle.current = knowledge, knowledge.classes(self._store)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Worker]:
        """After a failure the loop may be ahead of the tables, so it is loaded anew next time."""
        with self._lock:
            self._store.database.claim()
            if self._worker is None:
                if self._store.bundle().folder != self._bundle.folder:
                    self._use_bundle()
                model = open_model(self._bundle, self._backend, self._threads)
                self._worker = Worker(self._store, model, self._publish)
            worker, self._worker = self._worker, None
            try:
                yield worker
            except BaseException:
                with contextlib.suppress(StorageError):
                    if found := Knowledge.newest(self._store):
                        self._publish(found[1])
                raise
            self._worker = worker

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Worker]:
        with self._writing() as worker:
            edits.finish(worker.work(flush=True))
            worker.save()
            yield worker
            edits.finish(worker.work(flush=True))
            worker.save("edited")

    def learn(
        self,
        images: ImageSource | Iterable[ImageSource],
        labels: str | Iterable[str],
        *,
        progress: Callable[[int, int], None] | None = None,
    ) -> Receipt:
        """Store the examples, learn them in this order, and save.

        An image that is known already adds nothing; under another label, it is relabelled.
        Unreadable images are skipped and named in the receipt, unless none can be read.
        """
        labelled, receipt, manifest = paired(images, labels), Receipt(), self._bundle.manifest
        store = self._store
        # A name that was since renamed or merged may come again only on images that are known.
        names = dict.fromkeys(name for _, name in labelled).keys() - store.examples.given_labels()
        store.classes.check_room(sorted(names), manifest.max_classes)
        with self._writing() as worker:
            for count, start in enumerate(range(0, len(labelled), _CHUNK), 1):
                take_in(store, manifest, labelled[start : start + _CHUNK], True, receipt)
                edits.finish(worker.work(flush=False))
                if count % _CHUNKS_PER_SNAPSHOT == 0:
                    receipt.events += worker.unsaved
                    worker.save()
                if progress:
                    progress(min(start + _CHUNK, len(labelled)), len(labelled))
            if receipt.corrections:
                targets = {store.examples.get(id_): n for id_, n in receipt.corrections.items()}
                receipt.events += worker.unsaved
                edits.remove_examples(worker, targets, as_given=True)
            edits.finish(worker.work(flush=True))
            receipt.events += worker.unsaved
            worker.save()
        if labelled and len(receipt.skipped) == len(labelled):
            raise ImageError(f"No image could be learned. {' '.join(receipt.skipped[:3])}")
        return receipt

    def predict(self, image: ImageSource) -> Prediction:
        return self._oracle.predict(to_pixels(image, self._bundle.manifest.input_shape))

    def export(self, out: PathLike, *, int8: bool = False) -> Export:
        """Write `model.tflite` and `labels.txt` into the folder `out`."""
        assert self._oracle.current is not None
        (knowledge, classes), examples, images = self._oracle.current, self._store.examples, []
        for example in examples.sample(_INT8_IMAGES if int8 else 8):
            with contextlib.suppress(ImageError):
                images.append(
                    to_pixels(examples.image(example.id) or b"", self._bundle.manifest.input_shape)
                )
        return export(
            self._bundle, knowledge.weights, classes, images, Path(out).expanduser(), int8
        )

    def status(self) -> dict[str, Any]:
        """What `edge-cl status --json` prints."""
        store, manifest = self._store, self._bundle.manifest
        with store.database.transaction(write=False):
            snapshots = store.snapshots.all()
            return {
                "classes": store.examples.counts(),
                "max_classes": manifest.max_classes,
                "network": manifest.network,
                "input": "x".join(map(str, manifest.input_shape)),
                "strategy": store.database.get("strategy"),
                "unsaved_examples": store.examples.count_after(
                    snapshots[0].last_example if snapshots else 0
                ),
                "images_mb": round(store.examples.image_bytes() / 1e6, 3),
                "quota_mb": store.quota_mb,
                "snapshots": [{"id": s.id, "time": s.time, "reason": s.reason} for s in snapshots],
                "events": store.events(20),
            }

    def examples(self, label: str | None = None) -> list[StoredExample]:
        """The stored examples of one class or of all, newest first within each."""
        classes = self._store.classes
        chosen = classes.all() if label is None else [classes.named(class_name(label))]
        return [example for stored in chosen for example in self._store.examples.of_class(stored)]

    def image(self, example_id: int) -> bytes | None:
        """The kept PNG or JPEG, or None if the quota has taken it."""
        return self._store.examples.image(self._store.examples.get(example_id).id)

    def rename_class(self, label: str, new_label: str) -> None:
        classes, name = self._store.classes, class_name(new_label)
        with self._lock:
            self._store.database.claim()
            stored = classes.named(class_name(label))
            if classes.find(name) not in (None, stored):
                raise EdgeCLError(
                    f"There is a class '{name}' already. To join the two, merge them."
                )
            classes.rename(stored, name)
            if self._oracle.current:
                self._publish(self._oracle.current[0])

    def merge_classes(self, label: str, into: str) -> None:
        source, target = (self._store.classes.named(class_name(name)) for name in (label, into))
        if source == target:
            raise EdgeCLError(f"Cannot merge '{source.name}' into itself.")
        with self._editing() as worker:
            edits.remove_class(worker, source, target)

    def delete_class(self, label: str) -> None:
        stored = self._store.classes.named(class_name(label))
        with self._editing() as worker:
            edits.remove_class(worker, stored)

    def relabel_example(self, example_id: int, label: str) -> int:
        """Returns the example's new id: it is learned again, as the newest."""
        example, name = self._store.examples.get(example_id), class_name(label)
        if example.label == name:
            return example_id
        with self._editing() as worker:
            (new_id,) = edits.remove_examples(worker, {example: name})
        return new_id

    def delete_example(self, *example_ids: int) -> None:
        targets = dict.fromkeys(map(self._store.examples.get, example_ids))
        with self._editing() as worker:
            edits.remove_examples(worker, targets)

    def rollback(self, snapshot: int | None = None) -> int:
        """Restore earlier weights, and return their snapshot's id. Every label is kept."""
        with self._editing() as worker:
            return edits.roll_back(worker, snapshot)

    def relearn(
        self,
        model: PathLike | None = None,
        *,
        strategy: str | None = None,
        settings: Mapping[str, Any] | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Start again from the bundle, or from another, and learn the kept images in their order."""
        store, database = self._store, self._store.database
        bundle = Bundle.open(Path(model).expanduser()) if model else self._bundle
        name = strategies.canonical(strategy or database.get("strategy"))
        values = merged(database.get("settings"), settings or {})
        _check_runs(bundle, name, values, self._backend)
        with self._lock:
            database.claim()
            self._worker = None
            if bundle.id != self._bundle.id:
                store.switch_bundle(bundle)
            with database.transaction():
                database.put("strategy", name)
                database.put("settings", values)
                store.snapshots.clear()
            with self._writing() as worker:
                total = store.examples.count_after(0)
                for _ in worker.work(flush=True):
                    if progress:
                        progress(min(worker.loop.workspace.state.seen, total), total)
                worker.save("relearned")

    def close(self) -> None:
        with self._lock:
            self._worker = None
            self._store.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_runs(bundle: Bundle, strategy: str, settings: Mapping[str, Any], backend: str) -> None:
    open_model(bundle, backend)
    made = strategies.make_strategy(strategy, validate(Settings, settings, "settings"), bundle.spec)
    strategies.check_deployable(strategy, made)


def _create(
    folder: Path, bundle: Bundle, strategy: str, settings: Mapping[str, Any], backend: str
) -> None:
    _check_runs(bundle, strategy, settings, backend)
    with Store.creating(folder, bundle, strategy, settings) as store:
        store.adopt(bundle, bundle.manifest.classes, bundle.exemplars())


def _check_unchanged(
    store: Store, bundle: Bundle | None, strategy: str | None, settings: Mapping[str, Any] | None
) -> None:
    own = store.database.get("settings")
    differences = {
        "another bundle": bundle and bundle.id != store.bundle().id,
        f"the strategy {store.database.get('strategy')}": strategy
        not in (None, store.database.get("strategy")),
        "other settings": validate(Settings, merged(own, settings or {}), "settings")
        != validate(Settings, own, store.folder),
    }
    if different := [what for what, differs in differences.items() if differs]:
        raise EdgeCLError(
            f"{store.folder} was made with {' and '.join(different)}. Leave that option out, "
            "or change it with `edge-cl relearn`, which keeps every label."
        )
