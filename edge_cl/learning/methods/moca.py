"""Modelling intra-class variation (Yu et al., 2023): ER whose old classes' features are shaken."""

from dataclasses import dataclass, field, replace

import numpy as np

from edge_cl.learning.methods.replay import Replay
from edge_cl.learning.parts import Alarm, Training, Workspace, labels_of
from edge_cl.learning.settings import MocaSettings, Settings
from edge_cl.records import COSINE, Array, Example, Step

_ADVERSARIAL_GAIN = 10


@dataclass
class MocaState:
    """The cosine head's scale, which is learned."""

    scale: float = 1.0


@dataclass
class Moca:
    """A class is old while it is absent from the new examples, so no task label is needed."""

    replay: Replay
    settings: MocaSettings
    state: MocaState = field(default_factory=MocaState)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        for fresh, replayed in self.replay.batches(workspace):
            step = self._step(fresh, replayed, workspace)
            if len(rows := np.flatnonzero(~np.isin(labels_of(replayed), labels_of(fresh)))):
                deltas = self._variation([replayed[row] for row in rows], fresh, workspace)
                lengths = np.linalg.norm(deltas, axis=1, keepdims=True).clip(1e-12)
                noise = step.extras["perturbation"]
                noise[len(fresh) + rows] = self.settings.strength * deltas / lengths
            loss = workspace.model.train(step)
            change = step.learning_rate * float(step.outputs["scale_gradient"][0])
            self.state.scale = max(1.0, self.state.scale - change)
            yield loss

    def _step(self, fresh: list[Example], replayed: list[Example], workspace: Workspace) -> Step:
        shape = len(fresh) + len(replayed), workspace.model.spec.feature_size
        extras = {"scale": np.array([self.state.scale]), "perturbation": np.zeros(shape)}
        return self.replay.step(
            fresh, replayed, workspace.mask(), workspace, ability=COSINE, extras=extras
        )

    def _variation(self, old: list[Example], fresh: list[Example], workspace: Workspace) -> Array:
        """Noise, or the features under weights that were pushed to take `old` for the new classes."""
        model = workspace.model
        if self.settings.variation == "gaussian":
            return workspace.rng.standard_normal((len(old), model.spec.feature_size))
        weights, step = model.get_state(), self._step(old, [], workspace)
        labels, rate = np.resize(labels_of(fresh), len(old)), _ADVERSARIAL_GAIN * step.learning_rate
        model.train(replace(step, labels=labels, learning_rate=rate))
        features = workspace.infer(old).features
        model.set_state(weights)
        return features


def moca(s: Settings) -> Moca:
    return Moca(Replay.of(s.replay, learning_rate=0.1), s.moca)
