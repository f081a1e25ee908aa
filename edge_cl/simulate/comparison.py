"""The table that compares strategies, for the terminal and the report."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from edge_cl.simulate.run import Result


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    meaning: str
    style: str = ".1f"
    factor: float = 100


COLUMNS = (
    Column(
        "average_accuracy",
        "average %",
        "Test accuracy on all classes met, averaged over the stream.",
    ),
    Column(
        "current_task_accuracy", "current task %", "The same, on the classes of the task at hand."
    ),
    Column(
        "online_accuracy", "online %", "Accuracy on each batch of the stream, before learning it."
    ),
    Column("final_accuracy", "final %", "Test accuracy when the stream has ended."),
    Column("forgetting", "forgot %", "How far earlier tasks end below their best accuracy."),
    Column("sgd_steps", "SGD steps", "Forward and backward passes of one mini-batch.", ",.0f", 1),
    Column(
        "forward_examples",
        "forward passes",
        "Examples scored, for detectors and memories too.",
        ",.0f",
        1,
    ),
    Column(
        "cpu_seconds",
        "CPU s",
        "All that the learner spent; scoring the test set is not in it.",
        ",.1f",
        1,
    ),
)


def by_strategy(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.summary["strategy"], []).append(result)
    return groups


def _cell(column: Column, results: Sequence[Result]) -> str:
    values = [
        r.summary[column.key] * column.factor for r in results if r.summary[column.key] is not None
    ]
    if not values:
        return "-"
    spread = f" ±{statistics.stdev(values):.1f}" if len(values) > 1 and column.factor == 100 else ""
    return f"{statistics.mean(values):{column.style}}{spread}"


def rows(results: Sequence[Result]) -> list[list[str]]:
    """Per strategy: its name, then each column's mean over the seeds, ± the standard deviation."""
    return [
        [name, *(_cell(c, group) for c in COLUMNS)] for name, group in by_strategy(results).items()
    ]
