"""ER with asymmetric cross-entropy (Caccia et al., 2022): new examples do not push old classes down."""

from dataclasses import dataclass, field

import numpy as np

from edge_cl.learning.methods.open_head import OpenHead
from edge_cl.learning.methods.replay import Replay
from edge_cl.learning.parts import Alarm, Training, Workspace
from edge_cl.learning.settings import Settings
from edge_cl.records import MASKED


@dataclass(frozen=True)
class ErAce:
    replay: Replay
    head: OpenHead = field(default_factory=OpenHead)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        for fresh, replayed in self.replay.batches(workspace):
            absent = workspace.state.trained.keys() - {example.label for example in fresh}
            offsets = np.zeros((len(fresh) + len(replayed), workspace.model.spec.max_classes))
            offsets[: len(fresh), list(absent)] = MASKED
            yield workspace.model.train(self.replay.step(fresh, replayed, offsets, workspace))


def er_ace(s: Settings) -> ErAce:
    return ErAce(Replay.of(s.replay, learning_rate=0.05))
