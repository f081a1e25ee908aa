"""Continual error correction (Cory et al., 2021): OWM, with earlier tasks' mistakes in every step."""

from dataclasses import dataclass, field

from edge_cl.learning.methods.owm import Owm
from edge_cl.learning.methods.tasks import GivenTasks
from edge_cl.learning.parts import Alarm, Removal, Training, Workspace
from edge_cl.learning.settings import Settings
from edge_cl.records import Example


@dataclass
class CecState:
    """`errors` were misclassified when this task began; `drawn` of them are replayed so far."""

    errors: list[Example] = field(default_factory=list)
    drawn: int = 0


@dataclass
class Cec:
    """Goes through the errors `passes` times a task, or as far as `budget` allows."""

    owm: Owm
    passes: int
    budget: float | None
    given: GivenTasks = field(default_factory=GivenTasks)
    state: CecState = field(default_factory=CecState)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        state, batch, pools = self.state, workspace.batch, self.given.tasks.state.pools
        if self.given.follow(workspace):
            errors = [example for task in self.given.earlier for example in pools[task]]
            state.errors, state.drawn = workspace.sample(errors, len(errors)), 0
        progress = 1.0 if batch.task_ends else batch.task_progress or 0.0
        count = round(progress * self.passes * len(state.errors)) - state.drawn
        if self.budget is not None:
            count = min(count, int(self.budget * workspace.state.seen) - workspace.state.replayed)
        turns = range(state.drawn, state.drawn + count)
        replayed = [state.errors[turn % len(state.errors)] for turn in turns]
        state.drawn += len(replayed)
        return self.owm.learn(workspace.state.postponed, replayed, batch.task_progress, workspace)

    def forget(self, removal: Removal) -> None:
        self.state.errors = removal.keep(self.state.errors)


def cec(s: Settings) -> Cec:
    return Cec(Owm(s.owm), s.cec.passes, s.replay.budget)
