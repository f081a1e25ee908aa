"""Training as in Davalas et al.: each step is half postponed examples, half remembered ones."""

import math
from dataclasses import dataclass, field

from edge_cl.learning.durations import Duration
from edge_cl.learning.parts import Alarm, Training, Workspace, labels_of, latents_of
from edge_cl.records import Example, Step


@dataclass(frozen=True)
class Rate:
    """`decaying` falls with each pass, and `dynamic` also starts higher the higher the error."""

    initial: float
    schedule: str
    decay: float

    def at(self, alarm: Alarm, passes_done: float) -> float:
        if self.schedule == "constant":
            return self.initial
        boost = min(100, 5 * math.exp(3 * alarm.error)) if self.schedule == "dynamic" else 1
        return self.initial * boost / (1 + self.decay * passes_done)


@dataclass
class Pointer:
    position: int = 0


@dataclass
class InTurn:
    """Goes round the memory, class by class, and on from there at the next training."""

    state: Pointer = field(default_factory=Pointer)

    def draw(self, count: int, workspace: Workspace) -> list[Example]:
        classes = [examples for _, examples in sorted(workspace.memory.classes.items())]
        start = self.state.position
        self.state.position += min(count, sum(map(len, classes)))
        workspace.state.replayed += self.state.position - start
        places = (divmod(position, len(classes)) for position in range(start, self.state.position))
        return [classes[which][turn % len(classes[which])] for turn, which in places]


@dataclass(frozen=True)
class Rehearsal:
    """Without `replay`, the postponed examples fill the whole step."""

    replay: InTurn | None
    duration: Duration
    rate: Rate
    momentum: float
    weight_decay: float

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        postponed, offsets = workspace.state.postponed, workspace.mask()
        size = workspace.model.spec.batch_size
        fresh = size - size // 2 if self.replay else size
        for done in range(self.duration.passes(alarm)):
            converged = False
            for start in range(0, len(postponed), fresh):
                examples = postponed[start : start + fresh]
                if self.replay:
                    examples += self.replay.draw(size - fresh, workspace)
                step = Step(
                    latents_of(examples),
                    labels_of(examples),
                    offsets,
                    self.rate.at(alarm, done + start / len(postponed)),
                    self.momentum,
                    self.weight_decay,
                    noise_seed=workspace.noise_seed(),
                )
                loss = workspace.model.train(step)
                converged |= self.duration.converged(loss)
                yield loss
            if converged:
                return
