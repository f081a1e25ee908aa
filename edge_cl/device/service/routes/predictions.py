"""Classifying uploads and frames, and the review queue."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from edge_cl.device.service import uploads
from edge_cl.device.service.answers import Classified, Seen, Taught
from edge_cl.device.service.frames import decoded
from edge_cl.device.service.routes.shared import Label, Running, Upload, store_label
from edge_cl.names import class_name

router = APIRouter()


@router.post("/api/predict", tags=["Predict"], openapi_extra=uploads.OPENAPI)
def predict(service: Running, upload: Upload) -> Classified:
    """Classify an image. The camera's crop is not applied to it."""
    with decoded(upload) as image:
        return Classified.of(service.predict(image))


@router.get("/api/frame", tags=["Predict"], response_model=Seen)
def latest_frame(
    service: Running,
    after: Annotated[str | None, Query(description="The id of the frame that you have.")] = None,
) -> Seen | Response:
    """The source's newest frame, with its prediction. 204 if there is none, or no newer one."""
    frame = service.camera.latest if service.camera else None
    return Seen.of_frame(frame) if frame and frame.id != after else Response(status_code=204)


@router.get("/api/review", tags=["Review"])
def review_queue(
    service: Running,
) -> list[Seen]:
    """Frames that were uncertain, or unlike every class, oldest first."""
    return [Seen.of_frame(frame) for frame in service.to_review()]


@router.post("/api/review/{frame_id}", tags=["Review"])
def label_reviewed(service: Running, frame_id: str, label: Label) -> Taught:
    """Teach a queued frame. It was picked for being hard, so drift detection ignores it."""
    if (frame := service.review.get(frame_id)) is None:
        raise HTTPException(404, "That frame is no longer in the review queue.")
    taught = store_label(service, frame.image, class_name(label), representative=False)
    service.review.settle(frame_id)
    return taught


@router.delete("/api/review/{frame_id}", tags=["Review"], status_code=204)
def dismiss_reviewed(service: Running, frame_id: str) -> None:
    """Drop a queued frame, and keep its like out of the queue."""
    service.review.settle(frame_id)
