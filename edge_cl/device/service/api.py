"""The HTTP routes. Their docstrings are the text of /docs."""

import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent import futures
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, TypeVar

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from edge_cl.device.service import memory, uploads
from edge_cl.device.service.access import Gate
from edge_cl.device.service.answers import (
    Classified,
    ClassRow,
    ExampleRow,
    Health,
    Json,
    Seen,
    Taught,
)
from edge_cl.device.service.frames import decoded
from edge_cl.device.service.service import Service
from edge_cl.errors import EdgeCLError, StorageError
from edge_cl.learner.live import TryLaterError
from edge_cl.names import class_name
from edge_cl.state.classes import StoredClass
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import KEPT_EVENTS

PAGE = Path(__file__).parent / "page"
EDIT_WAIT_S = 30.0
T = TypeVar("T")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]
Upload = Annotated[bytes, Depends(uploads.Uploads())]
Label = Annotated[str, Query(description="A class's name.")]
router = APIRouter()
_exporting = threading.Lock()


def _edited(service: Service, change: Callable[[], T]) -> T:
    try:
        return service.learner.edit(change).result(EDIT_WAIT_S)
    except futures.TimeoutError:
        raise HTTPException(
            202, "The change takes a while, and goes on in the background."
        ) from None


def _found(find: Callable[[], T]) -> T:
    try:
        return find()
    except StorageError:
        raise
    except EdgeCLError as error:
        raise HTTPException(404, str(error)) from error


def _class(service: Service, label: str) -> StoredClass:
    name = class_name(label)
    return _found(lambda: service.learner.store.classes.named(name))


def _example(service: Service, example_id: int) -> StoredExample:
    return _found(lambda: service.learner.store.examples.get(example_id))


def _receive(
    service: Service, image: Image.Image, name: str, representative: bool
) -> Callable[[], Taught]:
    """Stores the label. A correction may take a training, so the caller waits for it afterwards."""
    receipt = service.learner.teach(image, name, representative)
    service.metrics.labels.inc(receipt.added)

    def outcome() -> Taught:
        if receipt.corrections:
            (new_id,) = _edited(service, lambda: service.learner.correct(receipt.corrections))
            return Taught(id=new_id, label=name, result="relabelled")
        if receipt.ids:
            return Taught(id=receipt.ids[0], label=name, result="added")
        return Taught(id=None, label=name, result="repeated")

    return outcome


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


@router.post("/api/examples", tags=["Examples"], openapi_extra=uploads.OPENAPI)
def teach(service: Running, label: Label, upload: Upload) -> Taught:
    """Teach an image, under a known name or a new one. Once answered, the label is on the disk.

    A picture that is known adds nothing; under another label, it is relabelled.
    """
    name = class_name(label)
    with decoded(upload) as image:
        outcome = _receive(service, image, name, representative=True)
    return outcome()


@router.get("/api/examples", tags=["Examples"])
def list_examples(
    service: Running,
    label: Label,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=1_000_000_000)] = 0,
) -> list[ExampleRow]:
    """A class's examples, newest first."""
    found = service.learner.store.examples.of_class(_class(service, label), limit, offset)
    return [ExampleRow.model_validate(example, from_attributes=True) for example in found]


@router.get("/api/examples/{example_id}/image", tags=["Examples"], response_class=Response)
def example_image(service: Running, example_id: int) -> Response:
    """The kept PNG or JPEG."""
    if not (data := service.learner.store.examples.image(_example(service, example_id).id)):
        raise HTTPException(404, f"The quota has taken the image of example {example_id}.")
    return Response(data, media_type="image/png" if data[1:4] == b"PNG" else "image/jpeg")


@router.patch("/api/examples/{example_id}", tags=["Examples"])
def relabel_example(service: Running, example_id: int, label: Label) -> Taught:
    """Move an example to another class, which may be new. It gets a new id."""
    name, example = class_name(label), _example(service, example_id)
    new_id = _edited(service, lambda: service.learner.relabel_example(example.id, name))
    return Taught(id=new_id, label=name, result="relabelled")


@router.delete("/api/examples/{example_id}", tags=["Examples"], status_code=204)
def delete_example(service: Running, example_id: int) -> None:
    """Delete an example. A class goes with its last one."""
    example = _example(service, example_id)
    _edited(service, lambda: service.learner.delete_example(example.id))


@router.get("/api/classes", tags=["Classes"])
def list_classes(service: Running) -> list[ClassRow]:
    """Each class, oldest first, and whether it needs more examples."""
    return [ClassRow(**row) for row in service.classes()]


@router.post("/api/classes/rename", tags=["Classes"], status_code=204)
def rename_class(service: Running, label: Label, to: Label) -> None:
    """Give a class another name."""
    service.learner.rename_class(_class(service, label).name, to)


@router.post("/api/classes/merge", tags=["Classes"], status_code=204)
def merge_classes(service: Running, label: Label, into: Label) -> None:
    """Move a class's examples into another class."""
    source, target = _class(service, label), _class(service, into)
    _edited(service, lambda: service.learner.merge_classes(source.name, target.name))


@router.delete("/api/classes", tags=["Classes"], status_code=204)
def delete_class(service: Running, label: Label) -> None:
    """Delete a class and its examples, for good."""
    stored = _class(service, label)
    _edited(service, lambda: service.learner.delete_class(stored.name))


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
    taught = _receive(service, frame.image, class_name(label), representative=False)()
    service.review.settle(frame_id)
    return taught


@router.delete("/api/review/{frame_id}", tags=["Review"], status_code=204)
def dismiss_reviewed(service: Running, frame_id: str) -> None:
    """Drop a queued frame, and keep its like out of the queue."""
    service.review.settle(frame_id)


@router.post("/api/rollback", tags=["Model"])
def roll_back(
    service: Running,
    to: Annotated[int | None, Query(description="By default the last with other weights.")] = None,
) -> dict[str, int]:
    """Restore a snapshot's weights, and keep every label. The status lists the snapshots."""
    return {"snapshot": _edited(service, lambda: service.learner.rollback(to))}


def _zipped_export(service: Service, archive: IO[bytes]) -> None:
    try:
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive, "w") as zipped:
            written = service.learner.export(folder)
            for path in (written.model, written.labels):
                with path.open("rb") as file, zipped.open(path.name, "w") as entry:
                    shutil.copyfileobj(file, entry)
    finally:
        memory.release()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 18):
            yield chunk


@router.get("/api/export", tags=["Model"], response_class=Response)
def export(service: Running) -> Response:
    """A zip of `model.tflite` and `labels.txt`, with what has been learned by now."""
    if not _exporting.acquire(timeout=EDIT_WAIT_S):  # each takes several copies of the model
        raise TryLaterError("Another export is being made.")
    try:
        archive = tempfile.TemporaryFile()  # noqa: SIM115  (closed once it has been sent)
        try:
            _zipped_export(service, archive)
        except BaseException:
            archive.close()
            raise
    except OSError as error:
        raise StorageError(f"The export cannot be written: {error.strerror}.") from error
    finally:
        _exporting.release()
    headers = {
        "Content-Disposition": 'attachment; filename="edge-cl-export.zip"',
        "Content-Length": str(archive.tell()),
    }
    return StreamingResponse(_chunks(archive), media_type="application/zip", headers=headers)


@router.get("/api/events", tags=["Model"])
def events(
    service: Running, limit: Annotated[int, Query(ge=1, le=KEPT_EVENTS)] = 200
) -> list[Json]:
    """The latest trainings, rollbacks, retirements and edits, oldest first."""
    return service.learner.events(limit)


@router.get("/api/status", tags=["Monitor"])
def status(service: Running) -> Json:
    """What `edge-cl status --json` prints, with the health, the source and the sensors."""
    return service.status()


@router.get("/healthz", tags=["Monitor"], openapi_extra={"security": []})
async def health(service: Running, request: Request, response: Response) -> Health:
    """200, or 503 while a part fails. It needs no token, but names the causes only with one."""
    found = Health(**service.health())
    if not request.state.authorised:
        found.problems = dict.fromkeys(found.problems, "failing")
    response.status_code = 503 if found.problems else 200
    return found


@router.get("/metrics", tags=["Monitor"], response_class=Response)
def metrics(service: Running) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return FileResponse(PAGE / "index.html")


@router.get("/docs", include_in_schema=False)
async def docs_page() -> Response:
    return FileResponse(PAGE / "docs.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = " ".join(f"'{e['loc'][-1]}': {e['msg']}." for e in error.errors())
        return JSONResponse({"detail": detail}, 422)
    if isinstance(error, TryLaterError):
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})
    return JSONResponse({"detail": str(error)}, 507 if isinstance(error, StorageError) else 400)


def create_app(service: Service, token: str | None) -> FastAPI:
    app = FastAPI(
        title="edge-cl",
        version=version("edge-cl"),
        description='An image classifier that keeps learning. Errors are `{"detail": "the cause"}`.',
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        exception_handlers={EdgeCLError: _refuse, RequestValidationError: _refuse},
    )
    app.state.service = service
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=PAGE))
    app.add_middleware(Gate, token=token)
    describe = app.openapi

    def with_token() -> Json:
        document: Json = describe() | {"security": [{"token": []}]}
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document

    app.openapi = with_token  # type: ignore[method-assign]
    return app
