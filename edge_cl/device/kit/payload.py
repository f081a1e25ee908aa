"""What gets deployed: a bundle, or a STATE with all that it has learned."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edge_cl.errors import EdgeCLError, StorageError
from edge_cl.model.bundle import MANIFEST_FILE, Bundle
from edge_cl.state.database import DATABASE_FILE
from edge_cl.state.store import Store, is_state


@dataclass(frozen=True)
class Payload:
    kind: Literal["bundle", "state"]
    folder: Path
    bundle: Bundle
    settings: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Payload":
        if is_state(folder):
            with closing(Store.open(folder)) as store:
                return cls("state", folder, store.bundle(), store.meta.get("settings"))
        if not (folder / MANIFEST_FILE).is_file():
            found = "no such folder" if not folder.exists() else "neither"
            raise EdgeCLError(f"{folder}: expected a bundle or a STATE, found {found}.")
        return cls("bundle", folder, Bundle.open(folder), {})

    def verify(self) -> None:
        for name in self.bundle.manifest.checksums:
            self.bundle.checked(name)
        if self.kind == "state":
            with closing(Store.open(self.folder)) as store:
                if (verdict := store.database.value("PRAGMA quick_check")) != "ok":
                    raise store.database.damaged(verdict)

    def copy_to(self, folder: Path) -> None:
        """A STATE is copied as it was at one moment, even while a service writes to it."""
        folder.mkdir()
        if self.kind == "bundle":
            self.bundle.copy_to(folder)
            return
        try:
            with (
                closing(sqlite3.connect(self.folder / DATABASE_FILE, timeout=30)) as source,
                closing(sqlite3.connect(folder / DATABASE_FILE)) as copy,
            ):
                source.backup(copy)
        except sqlite3.DatabaseError as error:
            raise StorageError(f"{self.folder} cannot be copied: {error}.") from error
        self.bundle.copy_to(folder / self.bundle.folder.name)
        Payload.open(folder).verify()
