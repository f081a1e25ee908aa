"""An image from a request, raw or as a form's `file`: within limits, and never by way of the disk."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from fastapi import HTTPException, Request
from python_multipart import FormParser
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from edge_cl.errors import EdgeCLError, TryLaterError

MAX_BYTES = 20_000_000
MAX_HELD_BYTES = 80_000_000
TIMEOUT_S = 60.0
_MAX_PARTS = 20
_BINARY = {"schema": {"type": "string", "format": "binary"}}
OPENAPI: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": f"One image of up to {MAX_BYTES // 1_000_000} MB, raw or as the form field `file`.",
        "content": {
            "image/*": _BINARY,
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"file": _BINARY["schema"]}}
            },
        },
    }
}


def _form_file(body: bytes, boundary: bytes) -> bytes:
    parts: list[Any] = []

    def keep(part: Any) -> None:
        parts.append(part)
        if len(parts) > _MAX_PARTS:
            raise ValueError(f"it has more than {_MAX_PARTS} parts")

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": MAX_BYTES}
        parser = FormParser("multipart/form-data", keep, keep, boundary=boundary, config=in_memory)
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise EdgeCLError(f"The multipart form cannot be read: {error}.") from error
    if len(files := [part for part in parts if part.field_name == b"file"]) != 1:
        names = [(part.field_name or b"").decode(errors="replace")[:40] for part in parts]
        raise EdgeCLError(f"Expected one form field named 'file', found {names}.")
    (file,) = files
    return bytes(file.file_object.getvalue() if hasattr(file, "file_object") else file.value or b"")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise HTTPException(413, f"An upload may have up to {MAX_BYTES:,} bytes.")


class Uploads:
    """A dependency of routes. It counts the bytes of all uploads until they are answered."""

    def __init__(self) -> None:
        self._held = 0

    async def _receive(self, request: Request, sizes: list[int]) -> bytes:
        chunks, size = [], 0
        async for chunk in request.stream():
            _check_size(size := size + len(chunk))
            if self._held + len(chunk) > MAX_HELD_BYTES:
                raise TryLaterError(
                    f"The uploads in progress have {MAX_HELD_BYTES:,} bytes already."
                )
            chunks.append(chunk)
            self._held += len(chunk)
            sizes[0] = size
        return b"".join(chunks)

    async def __call__(self, request: Request) -> AsyncIterator[bytes]:
        _check_size(int(request.headers.get("content-length", 0)))
        sizes = [0]
        try:
            try:
                body = await asyncio.wait_for(self._receive(request, sizes), TIMEOUT_S)
            except (asyncio.TimeoutError, ClientDisconnect):
                raise HTTPException(408, f"An upload must arrive within {TIMEOUT_S:g} s.") from None
            kind, options = parse_options_header(request.headers.get("content-type"))
            if kind.lower() == b"multipart/form-data":
                body = await run_in_threadpool(_form_file, body, options.get(b"boundary", b""))
            if not body:
                raise EdgeCLError(
                    "Expected an image as the body or as the form's `file`, found none."
                )
            yield body
        finally:
            self._held -= sizes[0]
