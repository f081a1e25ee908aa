"""Notices that a class has changed its meaning, so that its old examples now teach the wrong thing."""

import math
from dataclasses import dataclass, field

from edge_cl.learning.parts import Removal, Scored
from edge_cl.records import Example

_CHANGED_ERROR = 0.85
_MIN_HISTORY = 16
_WINDOW = 12


@dataclass
class RetirementState:
    """Per class: the CUSUM, the labels and mistakes before it rose and since, and the latest examples.

    `claims` holds (id, wrong) of the latest examples that the model put into the class.
    """

    evidence: dict[int, float] = field(default_factory=dict)
    history: dict[int, list[int]] = field(default_factory=dict)
    pending: dict[int, list[int]] = field(default_factory=dict)
    recent: dict[int, list[Example]] = field(default_factory=dict)
    claims: dict[int, list[list[int]]] = field(default_factory=dict)


@dataclass
class Retirement:
    """A CUSUM (Page, 1954) on each class's mistakes, confirmed by a contradiction.

    Missing a class is not enough: it may be forgotten, or seen from a new side, and then its old
    examples are still true. Over the same stretch, what the model takes for the class must also
    keep getting other labels.
    """

    threshold: float = 10.0
    state: RetirementState = field(default_factory=RetirementState)

    def update(self, scored: Scored) -> list[list[Example]]:
        """For each class that changed, its examples since then."""
        if not scored.batch.representative:
            return []
        for example, predicted in zip(scored.examples, scored.predicted.tolist(), strict=True):
            wrong = int(predicted != example.label)
            claims = self.state.claims.setdefault(predicted, [])
            claims[:] = [*claims[-2 * _WINDOW :], [example.id, wrong]]
            self._chart(example, wrong)
        labels = dict.fromkeys(scored.labels.tolist())
        changed = {label: run for label in labels if self._changed(label, run := self._run(label))}
        for label, run in list(changed.items()):
            changed = self._partners(label, run) | changed
        return list(changed.values())

    def _chart(self, example: Example, wrong: int) -> None:
        state, label = self.state, example.label
        count, mistakes = state.history.get(label, (0, 0))
        usual = min(max((mistakes + 1) / (count + 2), 0.1), _CHANGED_ERROR)
        odds = _CHANGED_ERROR / usual if wrong else (1 - _CHANGED_ERROR) / (1 - usual)
        evidence = state.evidence.get(label, 0.0) + math.log(odds) if count >= _MIN_HISTORY else 0.0
        since = state.pending.get(label, (0, 0))
        # The cap lets an alarm that was never confirmed clear soon after the mistakes stop.
        state.evidence[label] = min(max(evidence, 0.0), 1.5 * self.threshold)
        state.pending[label] = [since[0] + 1, since[1] + wrong]
        state.recent[label] = [*state.recent.get(label, [])[1 - _WINDOW :], example]
        if evidence <= 0:
            state.history[label] = [count + since[0] + 1, mistakes + since[1] + wrong]
            state.pending[label] = [0, 0]

    def _run(self, label: int) -> list[Example]:
        """The latest examples since the CUSUM left zero."""
        length = self.state.pending[label][0]
        return self.state.recent[label][-length:] if length else []

    def _changed(self, label: int, run: list[Example]) -> bool:
        if self.state.evidence[label] < self.threshold or not run:
            return False
        claims = [wrong for id_, wrong in self.state.claims.get(label, []) if id_ >= run[0].id]
        return len(claims) >= max(4, len(run) / 2) and sum(claims) >= 0.75 * len(claims)

    def _partners(self, label: int, run: list[Example]) -> dict[int, list[Example]]:
        """Classes that traded places with this one. Once it is relearned, their own alarm may never come."""

        def mostly_taken_for(claimant: int, examples: list[Example]) -> bool:
            claimed = {id_ for id_, _ in self.state.claims.get(claimant, [])}
            return sum(example.id in claimed for example in examples) > len(examples) / 3

        since = {
            other: [e for e in recent if e.id >= run[0].id]
            for other, recent in self.state.recent.items()
        }
        return {
            other: examples
            for other, examples in since.items()
            if mostly_taken_for(other, run) and mostly_taken_for(label, examples)
        }

    def forget(self, removal: Removal) -> None:
        state, label = self.state, removal.label
        state.recent[label] = removal.keep(state.recent.get(label, []))
        if removal.scored is None:
            for table in (state.evidence, state.history, state.pending, state.claims):
                table.pop(label, None)
