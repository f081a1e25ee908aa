"""TSR's control: the same pools and as much replay, but at random steps and for random tasks."""

from dataclasses import dataclass, field

from edge_cl.learning.methods.owm import Owm
from edge_cl.learning.methods.tasks import GivenTasks
from edge_cl.learning.parts import Alarm, Training, Workspace
from edge_cl.learning.settings import Settings

_DEFAULT_BUDGET = 0.01


@dataclass(frozen=True)
class TsrRandom:
    """`budget` is in replayed examples per stream example."""

    owm: Owm
    budget: float
    max_replay: int
    given: GivenTasks = field(default_factory=GivenTasks)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        self.given.follow(workspace)
        state, rng, tasks, replayed = workspace.state, workspace.rng, self.given.tasks, []
        ready = [task for task in self.given.earlier if tasks.state.pools.get(task)]
        # The chance grows with what is owed, so the total ends near the budget whatever the pools hold.
        owed = self.budget * state.seen - state.replayed
        chance = self.budget * len(state.postponed) * (owed + self.max_replay) / self.max_replay**2
        if ready and rng.random() < chance:
            replayed = tasks.draw(ready[rng.integers(len(ready))], self.max_replay)
        return self.owm.learn(state.postponed, replayed, workspace.batch.task_progress, workspace)


def tsr_random(s: Settings) -> TsrRandom:
    budget = _DEFAULT_BUDGET if s.replay.budget is None else s.replay.budget
    return TsrRandom(Owm(s.owm), budget, s.tsr.max_replay)
