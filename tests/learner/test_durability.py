"""No acknowledged label is lost: not to a kill, a full disk or a damaged snapshot."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from edge_cl import EdgeCLError, Learner
from edge_cl.errors import StorageError
from tests.pictures import labelled, pictures

TEACHER = """
import itertools, sys
from edge_cl import Learner
from tests.pictures import pictures
with Learner.open(sys.argv[1], sys.argv[2], threads=1) as learner:
    for turn in itertools.count(int(sys.argv[3]) * 1000):
        colour = ("red", "green", "blue")[turn % 3]
        print(colour, *learner.learn(pictures(colour, 2, turn), colour).ids, flush=True)
"""


def sql(state, statement, *parameters):
    with contextlib.closing(sqlite3.connect(state / "state.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def recognises(learner, colours):
    return all(learner.predict(pictures(colour, 1, 77)[0]).best == colour for colour in colours)


@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.full)])
def test_kills_at_random_moments(state, bundle, kills):
    rng, acknowledged = np.random.default_rng(0), {}
    for turn in range(kills):
        command = [sys.executable, "-c", TEACHER, state, bundle, str(turn)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
        ) as child:
            lines = [child.stdout.readline()]
            time.sleep(rng.uniform(0, 0.15))
            child.kill()
            lines += [line for line in child.stdout if line.endswith("\n")]
        acknowledged |= {int(id_): colour for colour, *ids in map(str.split, lines) for id_ in ids}
        with Learner.open(state, threads=1) as learner:
            assert acknowledged.items() <= {e.id: e.label for e in learner.examples()}.items()
            assert learner.status()["unsaved_examples"] == 0
            assert recognises(learner, set(acknowledged.values()))
    assert sql(state, "PRAGMA integrity_check") == [("ok",)]


@contextlib.contextmanager
def no_file_grows_past(size):
    """To SQLite, this limit is a disk that has filled up."""
    resource = pytest.importorskip("resource")
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("room", [0, 60_000, 110_000])  # so it fails at different writes
def test_a_full_disk_refuses_clearly_and_learning_resumes(learner, state, room):
    many = pictures("yellow", 100)
    with (
        no_file_grows_past((state / "state.db").stat().st_size + room),
        pytest.raises(StorageError, match=r"state\.db"),
    ):
        learner.learn(many, "yellow")
    assert recognises(learner, ["red", "green", "blue"])
    learner.learn(many, "yellow")
    assert learner.status()["classes"] == {"red": 6, "green": 6, "blue": 6, "yellow": 100}
    assert recognises(learner, ["red", "yellow"])


NEWEST = "WHERE id = (SELECT max(id) FROM snapshots)"


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE snapshots SET model = substr(model, 1, 50) {NEWEST}",
        f"UPDATE snapshots SET loop = zeroblob(length(loop)) {NEWEST}",
        f"UPDATE snapshots SET last_example = 9999 {NEWEST}",
        "UPDATE snapshots SET familiarity = 'text'",
        "UPDATE arrays SET data = zeroblob(length(data))",
        "UPDATE meta SET value = '\"another\"' WHERE key = 'state_id'",
        "DELETE FROM snapshots",
    ],
)
def test_a_damaged_or_foreign_snapshot_gives_way(learner, state, damage):
    learner.learn(pictures("yellow", 6), "yellow")
    learner.close()
    sql(state, damage)
    with Learner.open(state) as reopened:
        assert recognises(reopened, ["red", "green", "blue", "yellow"])
        reopened.learn(pictures("purple", 6), "purple")
    with Learner.open(state) as reopened:
        assert recognises(reopened, ["red", "yellow", "purple"])
        assert set(reopened.status()["classes"].values()) == {6}


def test_a_restart_changes_nothing(tmp_path, bundle):
    first, second = labelled(["red", "green"], 8), labelled(["blue", "red"], 8, seed=1)
    with Learner.open(tmp_path / "whole", bundle, threads=1) as learner:
        learner.learn(*first)
        learner.learn(*second)
        expected = learner.predict(pictures("purple", 1)[0])
    for lesson in (first, second):
        with Learner.open(tmp_path / "restarted", bundle, threads=1) as learner:
            learner.learn(*lesson)
            found = learner.predict(pictures("purple", 1)[0])
    assert found == expected


def test_the_database_does_not_grow_with_snapshots(learner, state):
    counts = []
    for seed in range(1, 25):
        learner.delete_example(*learner.learn(pictures("red", 1, seed), "red").ids)
        counts.append(sql(state, "SELECT count(*) FROM arrays")[0][0])
    assert max(counts[12:]) <= max(counts[:12]) + 5
    assert len(learner.status()["snapshots"]) == 10


def test_reading_writes_nothing(learner, state, tmp_path):
    learner.close()
    before = (state / "state.db").read_bytes()
    with Learner.open(state) as reader:
        reader.predict(pictures("red", 1)[0])
        reader.export(tmp_path / "out")
    assert (state / "state.db").read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: sql(state, "PRAGMA user_version = 99"), "format 99.*Upgrade"),
        (lambda state: (state / "state.db").write_bytes(b""), "no edge-cl database"),
        (lambda state: (state / "state.db").write_bytes(b"x" * 5000), "not a database"),
    ],
)
def test_a_database_that_cannot_be_read_is_left_alone(learner, state, bundle, spoil, message):
    learner.close()
    spoil(state)
    before = (state / "state.db").read_bytes()
    with pytest.raises(EdgeCLError, match=message):
        Learner.open(state, bundle)
    assert (state / "state.db").read_bytes() == before
