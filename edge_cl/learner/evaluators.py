"""Running a STATE's classifier, or an export, over labelled images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from edge_cl.data.images import ImageSource, to_pixels
from edge_cl.errors import EdgeCLError, ImageError
from edge_cl.learner.evaluation import Answer, Evaluation
from edge_cl.learner.intake import Progress
from edge_cl.learner.prediction import Prediction, SharedPredictor
from edge_cl.learning.familiarity import FAMILIAR
from edge_cl.model.exported import ExportedModel

STRICTNESSES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0)

Labelled = Sequence[tuple[ImageSource, str]]
Rejudge = Callable[[Prediction], Mapping[float, str | None]]
"""By strictness, the label that a prediction would have had."""


def evaluate_state(
    predictor: SharedPredictor, strictness: float, labelled: Labelled, progress: Progress | None
) -> Evaluation:
    """The predictor's classifier must not be replaced meanwhile."""
    classifier, classes = predictor.current or (None, {})
    shape = predictor.bundle.manifest.input_shape

    def rejudge(prediction: Prediction) -> dict[float, str | None]:
        if classifier is None:
            return {}
        nearest = (own := classifier.familiarity).nearest(prediction.features)
        return {
            x: prediction.best if replace(own, strictness=x).at(nearest) >= FAMILIAR else None
            for x in sorted({*STRICTNESSES, strictness})
        }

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

    answers, skipped = _answers(predict, lambda prediction: {}, labelled, progress)
    return Evaluation(answers, set(model.classes), None, skipped)


def _answers(
    predict: Callable[[ImageSource], Prediction],
    rejudge: Rejudge,
    labelled: Labelled,
    progress: Progress | None,
) -> tuple[list[Answer], list[str]]:
    """Also says why each unreadable image was skipped."""
    answers, skipped = [], []
    for done, (image, truth) in enumerate(labelled, 1):
        try:
            p = predict(image)
        except ImageError as error:
            skipped.append(str(error))
        else:
            answers.append(
                Answer(image, truth, p.label, p.confidence, p.best, _in_top_3(p, truth), rejudge(p))
            )
        if progress:
            progress(done, len(labelled))
    if not answers:
        raise EdgeCLError(f"There is no readable image to evaluate. {' '.join(skipped[:3])}")
    return answers, skipped


def _in_top_3(prediction: Prediction, name: str) -> bool:
    """A tie counts against it, because an integer export rounds most scores to zero."""
    if (own := prediction.scores.get(name)) is None:
        return False
    return prediction.best == name or sum(x >= own for x in prediction.scores.values()) <= 3
