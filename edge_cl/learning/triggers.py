"""When to train."""

from collections import Counter
from dataclasses import dataclass, field

from edge_cl.learning.ecdd import BatchEcdd, Ecdd
from edge_cl.learning.parts import Alarm, Scored, Workspace
from edge_cl.records import Batch


@dataclass(frozen=True)
class Always:
    def update(self, scored: Scored, workspace: Workspace) -> Alarm | None:
        return Alarm("every batch")


@dataclass(frozen=True)
class Never:
    def update(self, scored: Scored, workspace: Workspace) -> Alarm | None:
        return None


@dataclass
class DriftState:
    waited: int = 0


@dataclass
class Drift:
    """The four rules of Davalas et al. With `second`, a chart on rehearsal samples can fire too."""

    chart: BatchEcdd
    second: BatchEcdd | None = None
    rehearsal_samples: int = 10
    max_error: float = 0.2
    max_wait: int = 20
    state: DriftState = field(default_factory=DriftState)

    def update(self, scored: Scored, workspace: Workspace) -> Alarm | None:
        forgetting = None
        if self.second and (remembered := workspace.remembered()):
            wrong = workspace.score(
                Batch(workspace.sample(remembered, self.rehearsal_samples))
            ).wrong
            if self.second.update(int(wrong.sum()), len(wrong)):
                forgetting = self.second.state.smoothed
        return self.decide(int(scored.wrong.sum()), len(scored.labels), forgetting)

    def decide(self, mistakes: int, size: int, forgetting: float | None = None) -> Alarm | None:
        """`forgetting` is the second chart's smoothed error, if that chart fired."""
        drift = self.chart.update(mistakes, size)
        error = max(self.chart.state.smoothed, forgetting or 0.0)
        rules = {
            "drift": drift,
            "forgetting": forgetting is not None,
            "high error": error > self.max_error,
            "waited": self.state.waited > self.max_wait,
        }
        reason = next((reason for reason, holds in rules.items() if holds), None)
        self.state.waited = 1 if reason else self.state.waited + 1
        return Alarm(reason, error) if reason else None


@dataclass(frozen=True)
class DriftOrGrowth:
    """`auto`'s trigger: the chart fires, or as much of a class waits as was ever trained on.

    So a new class trains at its first example, its second, its fourth, and ever more rarely.
    """

    chart: Ecdd | None

    def update(self, scored: Scored, workspace: Workspace) -> Alarm | None:
        trained = workspace.state.trained
        drift = (
            self.chart and scored.batch.representative and self.chart.update(scored.wrong.tolist())
        )
        error = self.chart.state.smoothed if self.chart else 0.0
        waiting = Counter(example.label for example in workspace.state.postponed)
        if waiting.keys() - trained.keys():
            return Alarm("new class", error)
        if drift:
            return Alarm("drift", error)
        if any(count >= trained[label] for label, count in waiting.items()):
            return Alarm("class doubled", error)
        return None
