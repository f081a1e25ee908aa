"""Snapshots: the weights of the last few, and the whole loop of the last two."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from edge_cl.state import documents
from edge_cl.state.database import Database, now

KEPT = 10
KEPT_WHOLE = 2
Part = Literal["model", "familiarity", "loop"]


@dataclass(frozen=True)
class Snapshot:
    """It has seen the journal up to `last_example`. Only a `whole` one can resume learning."""

    id: int
    time: str
    reason: str
    last_example: int
    whole: bool


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sound: set[str] = set()
        """Arrays that this process has read or written. Any other may be damaged, so is rewritten."""

    def _owner(self, last_example: int) -> str:
        return f"{self._database.get('state_id')}:{self._database.get('bundle')}:{last_example}"

    def all(self) -> list[Snapshot]:
        """Newest first."""
        sql = "SELECT id, time, reason, last_example, loop IS NOT NULL FROM snapshots ORDER BY id DESC"
        return [Snapshot(a, b, c, d, bool(whole)) for a, b, c, d, whole in self._database.rows(sql)]

    def _document(self, snapshot: Snapshot, part: Part) -> Any:
        return self._database.value(f"SELECT {part} FROM snapshots WHERE id = ?", snapshot.id)

    def load(self, snapshot: Snapshot, *parts: Part) -> list[Any] | None:
        """These parts of the snapshot, or None if one is damaged or no longer kept."""
        read = set()

        def fetch(digest: str) -> Any:
            read.add(digest)
            return self._database.value("SELECT data FROM arrays WHERE digest = ?", digest)

        with self._database.transaction(write=False):
            owner = self._owner(snapshot.last_example)
            try:
                values = [
                    documents.decode(self._document(snapshot, p), owner, fetch) for p in parts
                ]
            except documents.DamagedError:
                self._sound -= read
                return None
        self._sound |= read
        return values

    def fingerprint(self, snapshot: Snapshot) -> set[str]:
        """Equal for snapshots with the same weights."""
        return documents.digests_in(
            self._document(snapshot, "model"), self._owner(snapshot.last_example)
        )

    @contextmanager
    def saving(
        self, reason: str, last_example: int, parts: Mapping[Part, Any], only_whole: bool = False
    ) -> Iterator[None]:
        """Add a snapshot in one transaction with the block.

        With `only_whole`, older ones keep nothing but weights: they hold examples that must go.
        """
        database, owner = self._database, self._owner(last_example)
        arrays: dict[str, bytes] = {}
        encoded = [
            documents.encode(parts[p], owner, arrays) for p in ("model", "familiarity", "loop")
        ]
        with database.transaction():
            yield
            stored = {row[0] for row in database.rows("SELECT digest FROM arrays")}
            for digest in arrays.keys() - (self._sound & stored):
                database.rows("INSERT OR REPLACE INTO arrays VALUES (?, ?)", digest, arrays[digest])
            sql = "INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            database.rows(sql, now(), reason, last_example, *encoded)
            for digest in stored - self._prune(1 if only_whole else KEPT_WHOLE):
                database.rows("DELETE FROM arrays WHERE digest = ?", digest)
        self._sound = set(arrays)

    def _prune(self, kept_whole: int) -> set[str]:
        """Returns the arrays that are still needed."""
        needed: set[str] = set()
        for age, snapshot in enumerate(self.all()):
            if age >= KEPT:
                self._database.rows("DELETE FROM snapshots WHERE id = ?", snapshot.id)
            elif age >= kept_whole and snapshot.whole:
                sql = "UPDATE snapshots SET familiarity = NULL, loop = NULL WHERE id = ?"
                self._database.rows(sql, snapshot.id)
            for row in self._database.rows(
                "SELECT model, familiarity, loop FROM snapshots WHERE id = ?", snapshot.id
            ):
                needed.update(
                    *(documents.digests_in(d, self._owner(snapshot.last_example)) for d in row)
                )
        return needed

    def clear(self) -> None:
        self._database.rows("DELETE FROM snapshots")
        self._database.rows("DELETE FROM arrays")
