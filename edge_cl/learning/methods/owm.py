"""Orthogonal weight modification (Zeng et al., 2019). The projection is the bundle's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_cl.learning.methods.open_head import OpenHead
from edge_cl.learning.parts import Alarm, Training, Workspace, labels_of, latents_of
from edge_cl.learning.settings import OwmSettings, Settings
from edge_cl.records import OWM, Example, Step

_MLP_RATE, _OTHER_RATE = 0.2, 0.02


@dataclass
class OwmState:
    """`steps` counts from the last new class."""

    classes: list[int] = field(default_factory=list)
    steps: int = 0
    started: bool = False


@dataclass
class Owm:
    """Each alpha falls as a task goes on, so that its later steps are protected more firmly."""

    settings: OwmSettings
    head: OpenHead = field(default_factory=OpenHead)
    state: OwmState = field(default_factory=OwmState)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        return self.learn(workspace.state.postponed, [], workspace.batch.task_progress, workspace)

    def learn(
        self,
        fresh: Sequence[Example],
        replayed: Sequence[Example],
        progress: float | None,
        workspace: Workspace,
    ) -> Training:
        """One step on both; or as few as hold them, each with its share of both."""
        s, spec, state = self.settings, workspace.model.spec, self.state
        yield from self.start(workspace)
        if new := {example.label for example in fresh} - set(state.classes):
            state.classes, state.steps = sorted({*state.classes, *new}), 0
        mlp = spec.pixel_shape and not spec.convolutional
        rate = s.learning_rate or (_MLP_RATE if mlp else _OTHER_RATE)
        examples = [*fresh, *replayed]
        workspace.state.replayed += len(replayed)
        steps = math.ceil(len(examples) / spec.batch_size)
        for i in range(steps):
            done = min(1.0, state.steps / s.horizon) if progress is None else progress
            state.steps += 1
            yield self._step(examples[i::steps], rate, done, workspace)

    def start(self, workspace: Workspace) -> Training:
        """What the bundle came knowing enters the projectors, by a step of rate 0 per class."""
        for label, count in () if self.state.started else workspace.state.trained.items():
            if count and (examples := workspace.memory.classes.get(label)):
                yield self._step(examples[: workspace.model.spec.batch_size], 0.0, 1.0, workspace)
        self.state.started = True

    def _step(
        self, examples: Sequence[Example], rate: float, progress: float, workspace: Workspace
    ) -> float:
        s = self.settings
        first, last = np.array([s.first_alpha, s.hidden_alpha, s.head_alpha]).T
        step = Step(
            latents_of(examples),
            labels_of(examples),
            np.zeros(1),
            rate,
            s.momentum,
            noise_seed=workspace.noise_seed(),
            ability=OWM,
            extras={"alphas": first * (last / first) ** progress, "clip": np.array([s.clip])},
        )
        return workspace.model.train(step)


def owm(s: Settings) -> Owm:
    return Owm(s.owm)
