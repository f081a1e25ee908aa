"""Where the driver keeps every example that it was given, beyond its small rehearsal memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from edge_cl.learning.batches import labels_of, latents_of
from edge_cl.learning.moments import Moments
from edge_cl.records import Example


class History(Protocol):
    def append(self, examples: Sequence[Example]) -> None:
        """The driver has taken these in."""

    def retire(self, changed: Mapping[int, Sequence[Example]]) -> set[int]:
        """Drop what each class had before the given examples of it, and return those ids."""

    def moments(self, covariance: bool) -> Moments:
        """Of the features of all that was taken in and is still alive."""


@dataclass
class MemoryHistory:
    """A history in RAM, for simulations and tools. Its moments are those of the latents."""

    examples: list[Example] = field(default_factory=list)
    retired: set[int] = field(default_factory=set)

    def append(self, examples: Sequence[Example]) -> None:
        self.examples += examples

    def retire(self, changed: Mapping[int, Sequence[Example]]) -> set[int]:
        old = {e.id for e in self.examples if e.label in changed and e.id < changed[e.label][0].id}
        self.examples = [example for example in self.examples if example.id not in old]
        self.retired |= old
        return old

    def moments(self, covariance: bool) -> Moments:
        moments = Moments(covariance)
        for start in range(0, len(self.examples), 256):
            block = self.examples[start : start + 256]
            moments.add(latents_of(block), labels_of(block))
        return moments
