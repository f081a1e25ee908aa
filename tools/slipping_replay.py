"""Does TSR's idea help `auto`? Compare it with variants that watch each class for forgetting.

    python tools/slipping_replay.py BUNDLE DATA OUT

`slipping-only` replays only the classes that slip, and `slipping-first` favours them.
Give it a validation split, since it chooses between designs.
"""

import sys
from dataclasses import dataclass, field, replace

import numpy as np
from edge_cl.learning.balanced import Balanced, ClosedFormOr, Guarded

from edge_cl.cli.simulate import print_outcome
from edge_cl.learning.strategies import STRATEGIES
from edge_cl.records import Batch
from edge_cl.simulate.experiment import load_experiment
from edge_cl.simulate.simulation import simulate

POLL_EVERY, POLLED_PER_CLASS = 5, 6


@dataclass
class SlippingState:
    steps: int = 0
    errors: dict[int, float] = field(default_factory=dict)


@dataclass
class Slipping:
    """A class is drawn in proportion to `floor` plus its smoothed error on remembered examples."""

    floor: float
    state: SlippingState = field(default_factory=SlippingState)

    def draw(self, count, context):
        classes, errors = context.memory.classes, self.state.errors
        if self.state.steps % POLL_EVERY == 0 or classes.keys() - errors.keys():
            polled = [
                e for held in classes.values() for e in context.sample(held, POLLED_PER_CLASS)
            ]
            scored = context.score(Batch(polled))
            for label in classes:
                error = float(scored.wrong[scored.labels == label].mean())
                errors[label] = (errors.get(label, error) + error) / 2
        self.state.steps += 1
        chances = np.array([self.floor + errors[c] * (errors[c] > 0.05) for c in classes])
        if not chances.any():
            return []
        counts = context.rng.multinomial(count, chances / chances.sum())
        pairs = zip(classes.values(), counts, strict=True)
        drawn = [example for held, n in pairs for example in context.sample(held, n)]
        context.state.replayed += len(drawn)
        return drawn


def variant(floor):
    def make(settings, spec, count):
        trainer = ClosedFormOr(None, Guarded(Balanced(settings.auto, Slipping(floor))))
        return replace(STRATEGIES["auto"](settings, spec, count), trainer=trainer)

    return make


def main(model, data, out):
    STRATEGIES.update({"slipping-only": variant(0.0), "slipping-first": variant(0.05)})
    options = {"strategy": "auto,slipping-only,slipping-first", "seeds": 3, "evaluate_every": 50}
    options |= {"model": model, "data": data, "out": out, "threads": 1, "test_per_class": 300}
    print_outcome(simulate(load_experiment(None, options), workers=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
