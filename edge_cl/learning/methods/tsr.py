"""Time-Sensitive Replay: OWM, with a task's mistakes replayed only while it is being forgotten."""

from dataclasses import dataclass, field

from edge_cl.learning.methods.owm import Owm
from edge_cl.learning.methods.tasks import GivenTasks
from edge_cl.learning.methods.watch import Watch
from edge_cl.learning.parts import Alarm, Training, Workspace
from edge_cl.learning.settings import Settings


@dataclass(frozen=True)
class Tsr:
    owm: Owm
    watch: Watch
    given: GivenTasks = field(default_factory=GivenTasks)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        self.given.follow(workspace)
        earlier, tasks = self.given.earlier, self.given.tasks
        self.watch.poll(earlier, tasks, workspace)
        replayed = self.watch.replay(earlier, tasks)
        fresh, progress = workspace.state.postponed, workspace.batch.task_progress
        return self.owm.learn(fresh, replayed, progress, workspace)


def tsr(s: Settings) -> Tsr:
    return Tsr(Owm(s.owm), Watch(s.tsr))
