"""With a closed-form head, any history gives the scores of a learner taught only what is alive."""

import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from edge_cl import EdgeCLError, Learner
from tests.clothes import KINDS, close_to, fresh_scores, labels_of, lesson, scores

NAMES = st.sampled_from([*KINDS, "other"])
PICKS = st.integers(0, 1000)
QUOTA_MB = 0.005  # about ten of the 48 pictures


def picked(options, pick):
    return sorted(options)[pick % len(options)]


class Operator(RuleBasedStateMachine):
    """Does anything to a learner, and keeps its own account of the labels in `alive`."""

    def __init__(self, bundle):
        super().__init__()
        self.bundle, self.folder = bundle, Path(tempfile.mkdtemp())
        self.learner = Learner.open(self.folder / "state", bundle, quota_mb=QUOTA_MB, threads=1)
        self.images, self.kinds = lesson(KINDS, 12)
        self.alive, self.picture_of, self.purged = {}, {}, set()
        self.after_action, self.numbers = {0: {}}, itertools.count()

    def teardown(self):
        self.learner.close()
        shutil.rmtree(self.folder)

    def learn(self, names):
        """`names` are by picture."""
        known = {self.picture_of[id_]: id_ for id_ in self.alive}
        given = {example.id: example.given_label for example in self.learner.examples()}
        receipt = self.learner.learn([self.images[i] for i in names], list(names.values()))
        new = [picture for picture in names if picture not in known]
        self.picture_of |= dict(zip(receipt.ids, new, strict=True))
        known |= dict(zip(new, receipt.ids, strict=True))
        # Under the name that it had before a rename or a merge, a picture is only a repeat.
        self.alive |= {known[i]: name for i, name in names.items() if given.get(known[i]) != name}

    @initialize()
    def start(self):
        self.learn(dict(enumerate(self.kinds[:16])))
        self.after_action[1] = dict(self.alive)

    @rule(names=st.dictionaries(st.integers(0, 47), NAMES, min_size=1, max_size=8))
    def teach(self, names):
        self.learn(names)

    @precondition(lambda self: self.alive)
    @rule(pick=PICKS, name=NAMES)
    def relabel(self, pick, name):
        self.learner.relabel_example(id_ := picked(self.alive, pick), name)
        self.alive[id_] = name

    @precondition(lambda self: self.alive)
    @rule(picks=st.lists(PICKS, min_size=1, max_size=4))
    def delete(self, picks):
        self.learner.delete_example(*(ids := [picked(self.alive, pick) for pick in picks]))
        self.alive = {id_: name for id_, name in self.alive.items() if id_ not in ids}

    @precondition(lambda self: self.alive)
    @rule(pick=PICKS, name=NAMES)
    def merge_or_rename(self, pick, name):
        old = picked(names := set(self.alive.values()), pick)
        (self.learner.merge_classes if name in names - {old} else self.learner.rename_class)(
            old, name
        )
        self.alive = {id_: name if was == old else was for id_, was in self.alive.items()}

    @precondition(lambda self: self.alive)
    @rule(pick=PICKS)
    def delete_class(self, pick):
        self.learner.delete_class(old := picked(set(self.alive.values()), pick))
        self.alive = {id_: name for id_, name in self.alive.items() if name != old}

    def undo(self, action=None, since=None):
        try:
            return self.learner.undo(action, since=since)
        except EdgeCLError as error:
            assert self.purged and "gone for good" in str(error)
            return None

    @rule(back=st.integers(0, 4))
    def undo_since(self, back):
        if self.undo(since=(first := max(1, max(self.after_action) - back))):
            before = self.after_action[first - 1]
            self.alive = {id_: name for id_, name in before.items() if id_ not in self.purged}

    @rule(pick=PICKS)
    def undo_one_of_the_past(self, pick):
        """What that leaves alive has tests of its own. Here the scores must follow it."""
        self.undo(picked([a.id for a in self.learner.actions() if not a.undone], pick))
        self.alive = labels_of(self.learner)

    @rule()
    def purge(self):
        gone = self.picture_of.keys() - self.alive.keys()
        assert self.learner.purge() == len(gone - self.purged)
        self.purged = gone

    @rule()
    def restart(self):
        self.learner.close()
        assert Learner.repair(self.folder / "state").kept is None
        self.learner = Learner.open(self.folder / "state", threads=1)

    @invariant()
    def is_as_a_fresh_learner(self):
        self.after_action.setdefault(self.learner.actions(1)[0].id, dict(self.alive))
        assert labels_of(self.learner) == self.alive
        status = self.learner.status()
        assert status["images_mb"] + status["deleted_images_mb"] <= QUOTA_MB + 0.001  # rounded
        images = [self.images[self.picture_of[id_]] for id_ in self.alive]
        fresh = self.folder / str(next(self.numbers))
        expected = fresh_scores(fresh, self.bundle, images, list(self.alive.values()))
        assert scores(self.learner) == close_to(expected)


@pytest.mark.parametrize("histories", [10, pytest.param(200, marks=pytest.mark.full)])
def test_any_history_gives_the_scores_of_a_fresh_learner(head_bundle, histories, caplog):
    run_state_machine_as_test(
        lambda: Operator(head_bundle),
        settings=settings(
            max_examples=histories, stateful_step_count=16, suppress_health_check=list(HealthCheck)
        ),
    )
    assert not caplog.records
