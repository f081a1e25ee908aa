"""A classifier at one moment: all that prediction needs of what was learned."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from edge_cl.learning.familiarity import Familiarity
from edge_cl.names import natural_order
from edge_cl.records import Weights
from edge_cl.state.classes import StoredClass
from edge_cl.state.snapshots import Part, Snapshot, Snapshots


@dataclass(frozen=True)
class Classifier:
    """`slots` gives, by class id, the slot of each class that the weights can predict."""

    weights: Weights
    slots: Mapping[int, int]
    familiarity: Familiarity

    def named_slots(self, classes: Iterable[StoredClass]) -> dict[str, int]:
        """Name to slot, for those of its classes that still exist, in the order of `labels.txt`."""
        found = {c.name: self.slots[c.id] for c in classes if c.id in self.slots}
        return {name: found[name] for name in sorted(found, key=natural_order)}

    def parts(self) -> dict[Part, Any]:
        """As a snapshot stores it."""
        familiarity = self.familiarity
        return {
            "model": {"weights": self.weights, "slots": dict(self.slots)},
            "familiarity": {"exemplars": familiarity.exemplars, "threshold": familiarity.threshold},
        }

    @classmethod
    def load(cls, snapshots: Snapshots, snapshot: Snapshot) -> "Classifier | None":
        """None if the snapshot is damaged, or holds only weights."""
        parts = snapshots.load(snapshot, "model", "familiarity")
        return (
            cls(parts[0]["weights"], parts[0]["slots"], Familiarity(**parts[1])) if parts else None
        )
