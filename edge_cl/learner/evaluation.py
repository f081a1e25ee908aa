"""Accuracy on a labelled set, with classes matched by name."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from edge_cl.data.images import ImageSource
from edge_cl.errors import EdgeCLError, ImageError
from edge_cl.learner.prediction import Prediction


def evaluate(
    predict: Callable[[ImageSource], Prediction], labelled: Iterable[tuple[ImageSource, str]]
) -> dict[str, Any]:
    """The top score counts, also where `predict` says unknown. A class never taught scores 0."""
    totals: Counter[str] = Counter()
    right: Counter[str] = Counter()
    skipped, unknown, taught = [], 0, set[str]()
    for image, name in labelled:
        try:
            prediction = predict(image)
        except ImageError as error:
            skipped.append(str(error))
            continue
        totals[name] += 1
        right[name] += prediction.best == name
        unknown += prediction.label is None
        taught.update(prediction.scores)
    if not totals:
        raise EdgeCLError(f"There is no readable image to evaluate. {' '.join(skipped[:3])}")
    return {
        "accuracy": right.total() / totals.total(),
        "mean_class_accuracy": sum(right[name] / n for name, n in totals.items()) / len(totals),
        "per_class": {name: right[name] / count for name, count in totals.items()},
        "examples": totals.total(),
        "unknown": unknown / totals.total(),
        "not_taught": [name for name in totals if name not in taught],
        "skipped": skipped,
    }
