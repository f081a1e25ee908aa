"""How `auto` trains by SGD: on what it got wrong, against a balanced memory, until the loss is flat."""

import math
from dataclasses import dataclass, field

import numpy as np

from edge_cl.learning.auto_settings import AutoSettings
from edge_cl.learning.closed_form import ClosedForm
from edge_cl.learning.parts import (
    Alarm,
    Scored,
    Training,
    Workspace,
    labels_of,
    latents_of,
)
from edge_cl.learning.rehearsal import InTurn
from edge_cl.records import Array, Batch, Step

_EASY = 0.05  # the weight that an example keeps although it was no surprise
_LEARNED = 0.02  # a loss at which more steps only memorise
_NORM_RATE = 0.1  # BatchNorm must catch up within one short training


@dataclass
class Plateau:
    """Says when a smoothed loss has not fallen by 5% for `patience` steps; longer while it is high."""

    patience: int
    smoothed: float = math.nan
    best: float = math.inf
    stale: int = 0

    def reached(self, loss: float) -> bool:
        self.smoothed = loss if math.isnan(self.smoothed) else 0.8 * self.smoothed + 0.2 * loss
        self.stale += 1
        if self.smoothed < 0.95 * self.best:
            self.best, self.stale = self.smoothed, 0
        patience = self.patience * max(1.0, 3 * min(self.smoothed, 2.0))
        return not math.isfinite(loss) or self.smoothed < _LEARNED or self.stale >= patience


@dataclass
class BalancedState:
    """`surprise` is 1 - p(label) of each postponed example on arrival. `caution` scales the rate."""

    surprise: dict[int, float] = field(default_factory=dict)
    caution: float = 1.0


@dataclass
class Balanced:
    """The rate is Polyak's, from the loss and the gradient's length, so no network needs its own.

    Logit offsets (Menon et al., 2021) stop the classes that fill a step from crowding out the rest.
    There is no weight decay: on pretrained weights, its term would be most of the loss, and hide
    from `Plateau` how far the learning is.
    """

    settings: AutoSettings
    replay: InTurn = field(default_factory=InTurn)
    state: BalancedState = field(default_factory=BalancedState)

    def absorb(self, scored: Scored) -> None:
        odds = np.exp(scored.logits - scored.logits.max(1, keepdims=True))
        right = np.nan_to_num(odds[np.arange(len(odds)), scored.labels] / odds.sum(1))
        self.state.surprise.update(
            zip((e.id for e in scored.examples), (1 - right).tolist(), strict=True)
        )

    def _offsets(self, workspace: Workspace, labels: Array, chances: Array, fresh: int) -> Array:
        """The logarithm of how often each class is expected in a step."""
        spec, classes = workspace.model.spec, workspace.memory.classes
        expected: Array = fresh * np.bincount(labels, chances, spec.max_classes)
        replayed = min(spec.batch_size - fresh, sum(map(len, classes.values())))
        expected += max(replayed, 1) / len(workspace.state.trained)
        return np.asarray(workspace.mask() + self.settings.offset * np.log(expected), np.float32)

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        settings, postponed = self.settings, workspace.state.postponed
        self.state.surprise = {e.id: self.state.surprise.get(e.id, 1.0) for e in postponed}
        chances = np.array([self.state.surprise[example.id] + _EASY for example in postponed])
        chances /= chances.sum()
        size = workspace.model.spec.batch_size
        fresh = min(size - size // 2, len(postponed))
        offsets = self._offsets(workspace, labels_of(postponed), chances, fresh)
        plateau = Plateau(settings.patience)
        for _ in range(settings.max_steps):
            chosen = workspace.rng.choice(len(postponed), fresh, replace=False, p=chances)
            examples = [postponed[i] for i in chosen] + self.replay.draw(size - fresh, workspace)
            step = Step(
                latents_of(examples),
                labels_of(examples),
                offsets,
                settings.max_rate * self.state.caution,
                settings.momentum,
                step_limit=settings.step_limit * self.state.caution,
                norm_rate=_NORM_RATE,
                noise_seed=workspace.noise_seed(),
            )
            yield (loss := workspace.model.train(step))
            if plateau.reached(loss):
                return


@dataclass(frozen=True)
class Guarded:
    """Rolls back an update that diverged or clearly hurt, and tries again more gently."""

    inner: Balanced
    witnesses: int = 64
    attempts: int = 3

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        state, waiting = self.inner.state, {example.id for example in workspace.state.postponed}
        older = [example for example in workspace.remembered() if example.id not in waiting]
        witnesses = Batch(workspace.sample(older, self.witnesses))
        among = workspace.mask({example.label for example in older})

        def right() -> Array:
            if not witnesses.examples:
                return np.zeros(0, bool)
            scored = workspace.score(witnesses)
            return np.asarray((scored.logits + among).argmax(1) == scored.labels)

        before, saved = right(), workspace.model.get_state()
        for _ in range(self.attempts):
            yield from self.inner.train(alarm, workspace)
            after = right()
            lost, won = int(np.sum(before & ~after)), int(np.sum(after & ~before))
            hurt = lost - won > max(0.2 * len(before), 2.5 * math.sqrt(lost + won))
            finite = all(np.isfinite(value).all() for value in workspace.model.get_state().values())
            if finite and not hurt:
                state.caution = min(1.0, state.caution * 1.25)
                return
            workspace.model.set_state(saved)
            state.caution = max(1e-4, state.caution / 4)
            cause = "hurt remembered examples" if finite else "diverged"
            workspace.report("rolled back", reason=cause, lost=lost - won, of=len(before))


@dataclass(frozen=True)
class ClosedFormOr:
    """The closed form if there is one and it knows every class, and otherwise `sgd`."""

    closed_form: ClosedForm | None
    sgd: Guarded

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        if self.closed_form and self.closed_form.covers(workspace):
            self.sgd.inner.state.surprise = {}
            return self.closed_form.train(alarm, workspace)
        return self.sgd.train(alarm, workspace)
