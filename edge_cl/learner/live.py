"""A `Learner` for a service: a label is acknowledged once stored, and learned in the background."""

import logging
import os
import queue
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from edge_cl.data.images import ImageSource
from edge_cl.errors import EdgeCLError, ImageError, StorageError
from edge_cl.learner import edits
from edge_cl.learner.intake import Receipt, take_in
from edge_cl.learner.knowledge import Knowledge
from edge_cl.learner.learner import Learner
from edge_cl.learner.worker import Worker
from edge_cl.learning.parts import Training
from edge_cl.model.backends import BundleModel, open_model
from edge_cl.names import class_name
from edge_cl.records import Example
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_WAITING_LABELS = 10_000
MAX_WAITING_EDITS = 16
_RECENT = 20
_NICENESS = 10
_PROBE_BYTES = 1 << 20


class TryLaterError(EdgeCLError):
    """Nothing was done, and the same request can succeed later."""


class _StoppingError(Exception):
    """Unwinds the background thread from between two steps."""


@dataclass(frozen=True)
class Pacing:
    """Labels that wait are trained on, and a snapshot is saved, after `quiet_s` without a new one.

    To spare an SD card, snapshots beyond a burst of `save_burst` come `save_every_s` apart.
    """

    quiet_s: float = 2.0
    save_every_s: float = 60.0
    save_burst: int = 10
    longest_unsaved_s: float = 300.0
    retry_s: float = 3.0
    poll_s: float = 0.25


def _lower_priority() -> None:
    if sys.platform == "linux":  # where it is per thread, and an interpreter's threads inherit it
        with suppress(OSError):
            os.nice(_NICENESS)


class _PacedWorker(Worker):
    """Calls `pace` before each image and after each SGD step, in an edit's training too."""

    def __init__(
        self,
        store: Store,
        model: BundleModel,
        publish: Callable[[Knowledge], None],
        pace: Callable[[], None],
    ) -> None:
        self._pace = pace
        self.recently_right: dict[int, deque[bool]] = defaultdict(lambda: deque(maxlen=_RECENT))
        super().__init__(store, model, publish)

    def embed(self, stored: Sequence[StoredExample]) -> list[Example]:
        examples = []
        for example in stored:
            self._pace()
            examples += super().embed([example])
        return examples

    def drive(self, training: Training | None) -> Iterator[None]:
        for _ in super().drive(training):
            self._pace()
            yield

    def work(self, flush: bool) -> Iterator[None]:
        counted = self.loop.last_scored
        for _ in super().work(flush):
            if (scored := self.loop.last_scored) is not counted and scored:
                counted = scored
                if scored.batch.representative:
                    for slot, wrong in zip(scored.labels, scored.wrong, strict=True):
                        self.recently_right[int(slot)].append(not wrong)
            yield


class LiveLearner(Learner):
    """Open it, `start` it, and then write only through `teach`, `edit` and `rename_class`.

    It is the STATE's writer from `open` to `close`. Its one thread does all training, at a low
    priority, and outlives a full disk.
    """

    def __init__(self, store: Store, backend: str, threads: int | None) -> None:
        super().__init__(store, backend, threads)
        self.store, self.manifest = store, self._bundle.manifest
        self.version = 0
        """Rises whenever predictions may have changed."""
        self.training = False
        self.heartbeat = time.monotonic()
        self.storage_problem: str | None = None
        self.learning_problem: str | None = None
        self.pause_reason: Callable[[], str | None] = lambda: None
        self._pacing = Pacing()
        self._live: _PacedWorker | None = None
        self._ready_model: BundleModel | None = None
        self._saved_example = 0
        self._labelled_at = self._next_save_at = self._retry_at = float("-inf")
        self._dirty_since: float | None = None
        self._behind = False
        self._edits: queue.Queue[tuple[Callable[[], Any], Future[Any]]] = queue.Queue(
            MAX_WAITING_EDITS
        )
        self._naming, self._publishing = threading.Lock(), threading.RLock()
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="learner", daemon=True)

    def _load(self) -> None:
        """Catching up is left to the thread, so that a restart predicts at once, hot or not."""
        self.store.database.claim()
        if not Knowledge.newest(self.store):
            super()._load()
            self._live = None
            self.store.database.claim()
        if found := Knowledge.newest(self.store):
            self._saved_example = found[0].last_example
            self._behind = self.waiting() > 0 or self.store.snapshots.all()[0] != found[0]
            self._publish(found[1])

    def load_predictor(self) -> None:
        """Optional, before `start`: so that the first prediction is as quick as the rest."""
        self.predict(np.zeros(self.manifest.input_shape, np.uint8))

    def load_embedder(self) -> None:
        """Likewise for the first label. What trains is still loaded only when it is needed."""
        if self._backend == "litert":
            model = self._ready_model = self._new_model()
            with ThreadPoolExecutor(1, initializer=_lower_priority) as pool:
                blank = np.zeros((1, *self.manifest.input_shape), np.uint8)
                pool.submit(model.embed, blank).result()

    def _new_model(self) -> BundleModel:
        # A head costs so little to train that more threads would only slow prediction.
        threads = 1 if self.manifest.head_only else self._threads
        return open_model(self._bundle, self._backend, threads)

    def start(
        self, pause_reason: Callable[[], str | None] = lambda: None, pacing: Pacing | None = None
    ) -> None:
        """No training is done while `pause_reason` gives one."""
        self.pause_reason, self._pacing = pause_reason, pacing or Pacing()
        self._thread.start()

    def teach(self, image: ImageSource, label: str, representative: bool = True) -> Receipt:
        """Store one label durably. The receipt's `corrections` are not stored: see `correct`."""
        name, receipt = class_name(label), Receipt()
        if self.waiting() >= MAX_WAITING_LABELS:
            raise TryLaterError(
                f"{MAX_WAITING_LABELS:,} labels wait to be learned, which is the limit."
            )
        try:
            take_in(self.store, self.manifest, [(image, name)], representative, receipt)
        except StorageError as error:
            self._storage_failed(error)
            raise
        if receipt.skipped:
            raise ImageError(receipt.skipped[0])
        if receipt.ids:
            self._labelled_at, self._behind = time.monotonic(), True
            self._wake.set()
        return receipt

    def edit(self, change: Callable[[], T]) -> "Future[T]":
        """Have the thread call `change`: one of `Learner`'s methods that take something back."""
        if reason := self.pause_reason():
            raise TryLaterError(f"This change needs training, which is paused: {reason}.")
        done: Future[T] = Future()
        try:
            self._edits.put_nowait((change, done))
        except queue.Full:
            raise TryLaterError(
                f"{MAX_WAITING_EDITS} changes wait already, which is the limit."
            ) from None
        self._wake.set()
        return done

    def correct(self, corrections: Mapping[int, str]) -> list[int]:
        """An edit that gives known pictures the labels that they came with this time."""
        targets = {self.store.examples.get(id_): name for id_, name in corrections.items()}
        with self._editing() as worker:
            return edits.remove_examples(worker, targets, as_given=True)

    def rename_class(self, label: str, new_label: str) -> None:
        """It needs no training, so it waits for none. An edit in progress holds names, though."""
        classes, name = self.store.classes, class_name(new_label)
        if not self._naming.acquire(timeout=self._pacing.retry_s):
            raise TryLaterError("Another change is being made.")
        try:
            with self.store.database.transaction():
                stored = classes.named(class_name(label))
                if classes.find(name) not in (None, stored):
                    raise EdgeCLError(
                        f"There is a class '{name}' already. To join the two, merge them."
                    )
                classes.rename(stored, name)
            self._publish_names()
        finally:
            self._naming.release()

    def waiting(self) -> int:
        """Labels that are stored, and that the loop has not seen yet."""
        worker = self._live
        return self.store.examples.count_after(
            worker.last_example if worker else self._saved_example
        )

    def events(self, limit: int) -> list[dict[str, Any]]:
        """The newest, oldest first. Those that no snapshot holds yet have no `time`."""
        stored, worker = self.store.events(limit), self._live
        unsaved = [
            {"time": None, "kind": event.kind, "seen": event.seen, **event.detail}
            for event in (worker.unsaved[-limit:] if worker else [])
        ]
        return (stored + unsaved)[-limit:]

    def recently_right(self, slot: int) -> list[bool]:
        """Whether each of a class's latest labels was predicted, since the last start or edit."""
        worker = self._live
        return list(worker.recently_right.get(slot, ())) if worker else []

    @property
    def reach(self) -> float:
        """The cosine distance between features beyond which images count as unlike."""
        return self._oracle.current[0].familiarity.reach if self._oracle.current else 0.0

    def close(self) -> None:
        """Stop after the present step, and save unless that cuts a training short."""
        self._stop.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        while not self._edits.empty():
            self._edits.get()[1].set_exception(TryLaterError("The service is stopping."))
        super().close()

    def _publish(self, knowledge: Knowledge) -> None:
        with self._publishing:
            super()._publish(knowledge)
            self.version += 1

    def _publish_names(self) -> None:
        with self._publishing:
            if self._oracle.current:
                self._publish(self._oracle.current[0])

    @contextmanager
    def _writing(self) -> Iterator[Worker]:
        with self._lock:
            if self._worker is None:
                model, self._ready_model = self._ready_model or self._new_model(), None
                self._worker = self._live = _PacedWorker(
                    self.store, model, self._publish, self._pace
                )
            try:
                with super()._writing() as worker:
                    yield worker
            except BaseException:
                self._live, self._behind = None, True
                with suppress(StorageError, IndexError):
                    self._saved_example = self.store.snapshots.all()[0].last_example
                raise

    def _pace(self) -> None:
        while not self._stop.is_set():
            self.heartbeat = time.monotonic()
            if not self.pause_reason():
                return
            self._stop.wait(self._pacing.poll_s)
        raise _StoppingError

    def _run(self) -> None:
        _lower_priority()
        while not self._stop.is_set():
            self.heartbeat = time.monotonic()
            self._wake.clear()
            try:
                self._turn()
            except _StoppingError:
                break
            except StorageError as error:
                self._storage_failed(error)
                self._stop.wait(self._pacing.retry_s)
            except Exception as error:
                problem = f"Learning failed, and will be tried again: {error!r}"
                if problem != self.learning_problem:
                    log.error("%s", problem, exc_info=not isinstance(error, EdgeCLError))
                self.learning_problem = problem
                self._stop.wait(self._pacing.retry_s)
            finally:
                self.training = False
            if self._edits.empty():
                self._wake.wait(self._pacing.poll_s)
        if self._worker:
            self._save(self._worker)

    def _turn(self) -> None:
        if not self._edits.empty():
            self._apply(*self._edits.get())
        now, worker, pacing = time.monotonic(), self._live, self._pacing
        quiet = now - self._labelled_at >= pacing.quiet_s
        postponed = worker and worker.loop.workspace.state.postponed
        if (self._behind or (quiet and postponed)) and not self.pause_reason():
            self._learn(flush=quiet)
        elif self.storage_problem:
            self._retry_storage()
        elif worker and worker.dirty and quiet and now >= self._next_save_at:
            self._save(worker)

    def _learn(self, flush: bool) -> None:
        self._behind, self.training = False, True
        try:
            with self._writing() as worker, suppress(_StoppingError):
                for _ in worker.work(flush):
                    now = time.monotonic()
                    self._dirty_since = self._dirty_since or now
                    if now - self._dirty_since >= self._pacing.longest_unsaved_s:
                        self._save(worker)
        except BaseException:
            self._behind = True
            raise
        self.learning_problem = None

    def _apply(self, change: Callable[[], Any], done: "Future[Any]") -> None:
        self.training = True
        try:
            with self._naming:
                result = change()
                self._publish_names()
        except _StoppingError:
            done.set_exception(TryLaterError("The service is stopping."))
            raise
        except Exception as error:
            done.set_exception(error)
            if isinstance(error, StorageError) or not isinstance(error, EdgeCLError):
                raise
        else:
            if self._live:
                self._live.recently_right.clear()
            done.set_result(result)

    def _save(self, worker: Worker) -> None:
        """A failure costs nothing: the weights stay in use, and the journal has their labels."""
        pacing, now = self._pacing, time.monotonic()
        try:
            worker.save()
        except StorageError as error:
            self._dirty_since = now
            self._storage_failed(error)
            return
        if not worker.dirty:
            earliest = now - pacing.save_burst * pacing.save_every_s
            self._next_save_at = max(self._next_save_at, earliest) + pacing.save_every_s
            self._dirty_since = None

    def _storage_failed(self, error: StorageError) -> None:
        if not self.storage_problem:
            log.warning("%s Prediction goes on.", error)
        self.storage_problem = str(error)
        self._retry_at = time.monotonic() + self._pacing.retry_s

    def _retry_storage(self) -> None:
        """Only a write shows that writing works again, so make one if no snapshot is due."""
        if (tried_at := time.monotonic()) < self._retry_at:
            return
        if self._live and self._live.dirty:
            self._save(self._live)
        else:
            database = self.store.database
            with database.transaction():
                database.put("probe", " " * _PROBE_BYTES)
                database.rows("DELETE FROM meta WHERE key = 'probe'")
        if self._retry_at <= tried_at:
            self.storage_problem = None
            log.info("%s can be written to again.", self.store.folder)
