"""Taking labelled images in: decode, drop repeats, and commit them to the journal."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from edge_cl.data.images import ImageSource
from edge_cl.errors import EdgeCLError, ImageError
from edge_cl.model.manifest import Manifest
from edge_cl.names import class_name
from edge_cl.records import Event
from edge_cl.state.examples import StoredExample
from edge_cl.state.store import Store, keep

Labelled = tuple[ImageSource, str]


@dataclass
class Receipt:
    """What became of some labelled images.

    `ids` are the new examples. `repeated` counts images that were known under the same label, and
    `corrections` are those known under another. `skipped` names each unreadable one, with the cause.
    """

    ids: list[int] = field(default_factory=list)
    repeated: int = 0
    corrections: dict[int, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @property
    def added(self) -> int:
        return len(self.ids)


def paired(images: Any, labels: Any) -> list[Labelled]:
    """One image or many, with one label each or one for all."""
    one_label = isinstance(labels, str) or not isinstance(labels, Iterable)
    one_array = (
        isinstance(images, np.ndarray)
        and images.dtype.kind in "biuf"
        and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4)))
    )
    single = one_array or isinstance(images, str | os.PathLike | bytes | Image.Image)
    sources = [images] if single or not isinstance(images, Iterable) else list(images)
    names = [class_name(labels)] * len(sources) if one_label else [class_name(x) for x in labels]
    if len(names) != len(sources):
        raise EdgeCLError(
            f"Expected one label per image, found {len(names)} for {len(sources)} images."
        )
    return list(zip(sources, names, strict=True))


def take_in(
    store: Store,
    manifest: Manifest,
    labelled: Sequence[Labelled],
    representative: bool,
    receipt: Receipt,
) -> None:
    """Commit them in one transaction, and add to the receipt what was done."""
    images = []
    for source, name in labelled:
        try:
            path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
            images.append((keep(source, manifest.input_shape, path), name))
        except ImageError as error:
            receipt.skipped.append(str(error))
    ids, first_new = [], receipt.ids[0] if receipt.ids else None
    with store.database.transaction():
        for image, name in images:
            known: StoredExample | None = store.examples.with_digest(image.digest)
            if known is None:
                stored = store.classes.ensure(name, manifest.max_classes)
                ids.append(store.examples.add(image, stored, representative=representative))
                first_new = first_new or ids[0]
            elif name in (known.label, known.given_label):
                receipt.repeated += 1
            elif (first_new and known.id >= first_new) or _still_there(known, image.source):
                receipt.skipped.append(
                    f"{image.source or 'An image'} is labelled '{name}', but the same picture"
                    f"{f' in {known.source}' if known.source else ''} is '{known.label}'."
                )
            else:
                receipt.corrections[known.id] = name
    receipt.ids += ids


def _still_there(known: StoredExample, source: str) -> bool:
    """A photo that was moved to another class folder is a correction; a copy there is ambiguous."""
    return bool(source) and source != known.source and os.path.isfile(known.source)  # noqa: PTH113
