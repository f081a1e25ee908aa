"""Running a STATE's classifier, or an export, over labelled images."""

from collections.abc import Callable, Mapping, Sequence

from edge_cl.data.images import ImageSource, to_pixels
from edge_cl.errors import EdgeCLError, ImageError
from edge_cl.learner.evaluation import Answer, Evaluation
from edge_cl.learner.intake import Progress
from edge_cl.learner.prediction import Prediction, SharedPredictor, judged
from edge_cl.model.exported import ExportedModel

STRICTNESSES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0)
_AT_ONCE = 256  # images whose scores and features are held

Labelled = Sequence[tuple[ImageSource, str]]
Rejudge = Callable[[Sequence[Prediction]], Mapping[float, Sequence[str | None]]]
"""By strictness, the labels that some predictions would have had."""


def evaluate_state(
    predictor: SharedPredictor, strictness: float, labelled: Labelled, progress: Progress | None
) -> Evaluation:
    """The predictor's classifier must not be replaced meanwhile."""
    classifier, classes = predictor.current or (None, {})
    shape = predictor.bundle.manifest.input_shape

    def rejudge(predictions: Sequence[Prediction]) -> dict[float, list[str | None]]:
        if classifier is None:
            return {}
        labels = {}
        for other in sorted({*STRICTNESSES, strictness}):
            changed = classifier.with_unknown(0.0, other)
            labels[other] = [judged(changed, p.scores, p.features).label for p in predictions]
        return labels

    answers, skipped = _answers(
        lambda image: predictor.predict(to_pixels(image, shape)), rejudge, labelled, progress
    )
    return Evaluation(answers, classes.keys(), strictness, skipped)


def evaluate_export(
    model: ExportedModel, labelled: Labelled, progress: Progress | None = None
) -> Evaluation:
    """As an app sees it: the label is the top output, and the confidence is that output's value."""

    def predict(image: ImageSource) -> Prediction:
        scores, unknown = model.scores(to_pixels(image, model.input_shape))
        best = max(scores, key=scores.__getitem__)
        label = None if unknown > scores[best] else best
        # Where "unknown" leaves every class at zero, none of them is the top one.
        return Prediction(label, scores[best], scores, best if scores[best] else label)

    answers, skipped = _answers(predict, lambda predictions: {}, labelled, progress)
    return Evaluation(answers, set(model.classes), None, skipped)


def _answers(
    predict: Callable[[ImageSource], Prediction],
    rejudge: Rejudge,
    labelled: Labelled,
    progress: Progress | None,
) -> tuple[list[Answer], list[str]]:
    """Also says why each unreadable image was skipped."""
    answers, skipped = [], []
    for start in range(0, len(labelled), _AT_ONCE):
        read = []
        for done, (image, truth) in enumerate(labelled[start : start + _AT_ONCE], start + 1):
            try:
                read.append((image, truth, predict(image)))
            except ImageError as error:
                skipped.append(str(error))
            if progress:
                progress(done, len(labelled))
        others = rejudge([prediction for _, _, prediction in read])
        for row, (image, truth, p) in enumerate(read):
            labels = {strictness: column[row] for strictness, column in others.items()}
            answers.append(
                Answer(image, truth, p.label, p.confidence, p.best, _in_top_3(p, truth), labels)
            )
    if not answers:
        raise EdgeCLError(f"There is no readable image to evaluate. {' '.join(skipped[:3])}")
    return answers, skipped


def _in_top_3(prediction: Prediction, name: str) -> bool:
    """A tie counts against it, because an integer export rounds most scores to zero."""
    if (own := prediction.scores.get(name)) is None:
        return False
    return prediction.best == name or sum(x >= own for x in prediction.scores.values()) <= 3
