"""The background learner, without HTTP."""

import os
import sys
import threading
import time

import pytest

from edge_cl import Learner
from edge_cl.errors import StateBusyError, StorageError
from edge_cl.learner import live as live_module
from edge_cl.learner.live import Pacing, TryLaterError
from tests.device.service.helpers import eventually
from tests.pictures import pictures


def teach(learner, *colours, count=4, seed=0):
    for colour in colours:
        for image in pictures(colour, count, seed):
            learner.teach(image, colour)


def knows(learner, colour):
    return learner.predict(pictures(colour, 1, 99)[0]).best == colour


def saved(learner):
    return not learner.status()["unsaved_examples"]


def test_a_pause_loses_no_label_even_over_a_restart(live):
    learner = live(lambda: "it is hot")
    teach(learner, "red", "blue")
    with pytest.raises(TryLaterError, match="it is hot"):
        learner.edit(lambda: learner.delete_class("red"))
    learner.rename_class("red", "rouge")
    learner.close()

    reason = ["it is hot"]
    learner = live(lambda: reason[0])
    beat = learner.heartbeat
    eventually(lambda: learner.heartbeat > beat + 0.2)
    assert learner.waiting() == 8
    assert learner.predict(pictures("red", 1)[0]).scores == {}
    reason[0] = None
    eventually(lambda: knows(learner, "blue") and not learner.waiting())
    assert learner.predict(pictures("red", 1, 99)[0]).best == "rouge"


def test_heat_and_shutdown_come_between_sgd_steps(live, deep_bundle, monkeypatch):
    from edge_cl.model.backends import BundleModel

    steps, train = [], BundleModel.train
    monkeypatch.setattr(BundleModel, "train", lambda *a: steps.append(1) or train(*a))
    options = {"bundle": deep_bundle, "strategy": "conr-20"}
    learner = live(lambda: "it is hot" if len(steps) >= 3 else None, **options)
    teach(learner, "red", "blue")
    eventually(lambda: len(steps) >= 3)
    beat = learner.heartbeat
    eventually(lambda: learner.heartbeat > beat + 0.2)  # a pause must not starve the watchdog
    learner.close()
    assert len(steps) == 3

    learner = live(**options)
    eventually(lambda: saved(learner))
    assert sum(e["examples"] for e in learner.events(100) if e["kind"] == "trained") == 8


def test_labels_that_fire_no_trigger_are_trained_on_when_it_is_quiet(live):
    learner = live()
    teach(learner, "red", count=8)
    eventually(lambda: saved(learner))
    teach(learner, "red", count=1, seed=1)
    last = eventually(lambda: [e for e in learner.events(9) if e["seen"] == 9])
    assert last[0]["reason"] == "flush"


def test_snapshots_are_rationed_and_the_last_is_taken_at_exit(live, tmp_path):
    learner = live(pacing=Pacing(quiet_s=0, save_every_s=3600, save_burst=1, poll_s=0.01))
    for colour in ("red", "green", "blue", "yellow", "purple"):
        teach(learner, colour, count=1)
        eventually(lambda: knows(learner, colour))  # noqa: B023
        time.sleep(0.05)
    assert len(learner.status()["snapshots"]) <= 4
    assert not saved(learner)
    learner.close()
    learner = live(lambda: "it is hot")
    assert knows(learner, "purple")


def test_a_full_database_refuses_labels_keeps_the_weights_and_recovers(live):
    learner = live(pacing=Pacing(quiet_s=0.5, retry_s=0.05, poll_s=0.02))
    database = learner.store.database
    with database.transaction():  # holds the thread back until the database is full
        teach(learner, "red", "blue")
        database.rows("PRAGMA max_page_count=1")
    with pytest.raises(StorageError, match="full"):
        teach(learner, "green", count=500)
    stored = learner.status()["classes"]
    eventually(lambda: knows(learner, "blue"))
    time.sleep(0.7)
    assert "full" in learner.storage_problem
    assert knows(learner, "blue")
    database.rows("PRAGMA max_page_count=1000000")
    eventually(lambda: learner.storage_problem is None and saved(learner))
    assert learner.status()["classes"] == stored


def test_a_failed_training_is_reported_and_tried_again(live, monkeypatch):
    from edge_cl.learning.loop import Loop

    learner = live()
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "observe", lambda *_: 1 / 0)
        teach(learner, "red", "blue")
        assert "ZeroDivisionError" in eventually(lambda: learner.learning_problem)
    eventually(lambda: knows(learner, "blue") and knows(learner, "red"))
    eventually(lambda: learner.learning_problem is None)


def test_the_journal_has_a_limit(live, monkeypatch):
    monkeypatch.setattr(live_module, "MAX_WAITING_LABELS", 3)
    learner = live(lambda: "it is hot")
    with pytest.raises(TryLaterError, match="3 labels wait"):
        teach(learner, "red")
    assert learner.status()["classes"] == {"red": 3}


def test_it_is_the_only_writer_from_the_start(live, tmp_path):
    live()
    with Learner.open(tmp_path / "state") as other, pytest.raises(StateBusyError):
        other.learn(pictures("red", 1), "red")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority per thread")
def test_only_the_training_thread_is_lowered(live):
    before = os.getpriority(os.PRIO_PROCESS, threading.get_native_id())
    assert live().edit(lambda: os.nice(0)).result() == min(19, before + 10)
    assert os.nice(0) == before
