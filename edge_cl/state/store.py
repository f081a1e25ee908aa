"""A STATE folder, opened: its bundle, its settings and its tables."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edge_cl.data.images import load_image, reduce
from edge_cl.errors import EdgeCLError
from edge_cl.files import new_folder
from edge_cl.model.bundle import MANIFEST_FILE, Bundle
from edge_cl.records import Array, Event
from edge_cl.state.classes import Classes
from edge_cl.state.database import DATABASE_FILE, Database, now
from edge_cl.state.examples import Examples, KeptImage
from edge_cl.state.snapshots import Snapshots

DEFAULT_QUOTA_MB = 256.0
KEPT_EVENTS = 2000


def is_state(folder: Path) -> bool:
    return (folder / DATABASE_FILE).is_file()


def keep(source: Any, shape: tuple[int, ...], name: str = "") -> KeptImage:
    """Any image, made ready to store for a model that takes `shape`."""
    image = load_image(source)
    return KeptImage(reduce(image, shape), KeptImage.digest_of(image.size, image.tobytes()), name)


class Store:
    def __init__(self, folder: Path, create: bool = False) -> None:
        if not create and not is_state(folder):
            found = "a bundle" if (folder / MANIFEST_FILE).exists() else f"no {DATABASE_FILE} in it"
            raise EdgeCLError(
                f"{folder}: expected a STATE, found {found if folder.exists() else 'no such folder'}. "
                "`edge-cl learn STATE DATA --model BUNDLE` makes one."
            )
        self.folder, self.database = folder, Database(folder, create)
        self.classes, self.examples = Classes(self.database), Examples(self.database)
        self.snapshots = Snapshots(self.database)

    @classmethod
    @contextmanager
    def creating(
        cls, folder: Path, bundle: Bundle, strategy: str, settings: Mapping[str, Any]
    ) -> Iterator["Store"]:
        """A new, empty STATE to fill. It appears at `folder` only when the block has ended well."""
        with new_folder(folder) as draft:
            bundle.copy_to(draft / "bundle")
            store = cls(draft, create=True)
            try:
                with store.database.transaction():
                    meta = {"state_id": uuid.uuid4().hex, "bundle": "bundle", "strategy": strategy}
                    for key, value in (meta | {"settings": settings}).items():
                        store.database.put(key, value)
                    yield store
            finally:
                store.close()

    def bundle(self) -> Bundle:
        return Bundle.open(self.folder / Path(self.database.get("bundle")).name)

    def adopt(self, bundle: Bundle, names: Sequence[str], exemplars: tuple[Array, Array]) -> None:
        """Take on a bundle's classes and first examples, in place of an earlier bundle's."""
        self.examples.delete_from_bundle()
        classes = self.classes.adopt(names, bundle.manifest.max_classes)
        for pixels, slot in zip(*exemplars, strict=True):
            if slot in classes:
                self.examples.add(keep(pixels, pixels.shape), classes[slot], from_bundle=True)

    def switch_bundle(self, bundle: Bundle) -> None:
        """Copy it in beside the old one, and change over in one transaction."""
        name = f"bundle-{uuid.uuid4().hex[:8]}"
        try:
            with new_folder(self.folder / name) as draft:
                bundle.copy_to(draft)
            with self.database.transaction():
                self.adopt(bundle, bundle.manifest.classes, bundle.exemplars())
                self.snapshots.clear()
                self.database.put("bundle", name)
        finally:
            for folder in [self.folder / "bundle", *self.folder.glob("bundle-" + "[0-9a-f]" * 8)]:
                if folder.name != self.database.get("bundle"):
                    shutil.rmtree(folder, ignore_errors=True)

    @property
    def quota_mb(self) -> float:
        return float(self.database.get("quota_mb", DEFAULT_QUOTA_MB))

    def log(self, events: Sequence[Event]) -> None:
        for event in events:
            sql = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)"
            self.database.rows(sql, now(), event.kind, event.seen, json.dumps(event.detail))
        self.database.rows(
            "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", KEPT_EVENTS
        )

    def events(self, limit: int) -> list[dict[str, Any]]:
        """The newest, oldest first."""
        rows = self.database.rows(
            "SELECT time, kind, seen, detail FROM events ORDER BY id DESC LIMIT ?", limit
        )
        return [
            {"time": t, "kind": k, "seen": s, **json.loads(detail)}
            for t, k, s, detail in reversed(rows)
        ]

    def close(self) -> None:
        self.database.close()
