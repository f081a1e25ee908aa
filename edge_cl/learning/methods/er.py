"""Experience replay (Riemer et al., 2018): a step on each batch and a random draw from memory."""

from dataclasses import dataclass

from edge_cl.learning.methods.replay import Replay
from edge_cl.learning.parts import Alarm, Training, Workspace
from edge_cl.learning.settings import Settings


@dataclass(frozen=True)
class Er:
    replay: Replay

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        for fresh, replayed in self.replay.batches(workspace):
            step = self.replay.step(fresh, replayed, workspace.mask(), workspace)
            yield workspace.model.train(step)


def er(s: Settings) -> Er:
    return Er(Replay.of(s.replay, learning_rate=0.05))
