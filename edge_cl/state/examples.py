"""The labelled examples and their images. In order of id, they are the learner's journal."""

import hashlib
from dataclasses import dataclass
from typing import Any

from edge_cl.errors import EdgeCLError
from edge_cl.state.classes import StoredClass
from edge_cl.state.database import Database

_COLUMNS = """SELECT e.id, c.name, c.slot, e.given_label, e.source, e.representative, e.from_bundle,
    e.image_bytes > 0 FROM examples e JOIN classes c ON c.id = e.class_id"""
_MAX_ID = (1 << 63) - 1


@dataclass(frozen=True)
class StoredExample:
    """`given_label` is the name that it came with, whatever has been renamed or merged since."""

    id: int
    label: str
    slot: int
    given_label: str
    source: str
    representative: bool
    from_bundle: bool
    has_image: bool


@dataclass(frozen=True)
class KeptImage:
    """An encoded image. `digest` identifies its original's pixels, in any file format."""

    data: bytes
    digest: bytes
    source: str = ""

    @staticmethod
    def digest_of(size: tuple[int, int], pixels: bytes) -> bytes:
        digest = hashlib.sha256(repr(size).encode())
        digest.update(pixels)
        return digest.digest()


@dataclass(frozen=True)
class Examples:
    database: Database

    def _select(self, condition: str, *parameters: Any) -> list[StoredExample]:
        rows = self.database.rows(f"{_COLUMNS} WHERE {condition}", *parameters)
        return [
            StoredExample(id_, label, slot, given, source, *map(bool, flags))
            for id_, label, slot, given, source, *flags in rows
        ]

    def add(
        self,
        image: KeptImage,
        stored: StoredClass,
        *,
        representative: bool = True,
        from_bundle: bool = False,
        example_id: int | None = None,
    ) -> int:
        source = image.source.encode(errors="replace").decode()  # a file's name need not be UTF-8
        values = (
            example_id,
            stored.id,
            image.digest,
            stored.name,
            source,
            representative,
            from_bundle,
        )
        sql = "INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        new_id = self.database.insert(sql, *values, len(image.data))
        self.database.rows("INSERT INTO images VALUES (?, ?)", new_id, image.data)
        return new_id

    def get(self, example_id: int) -> StoredExample:
        if 0 < example_id <= _MAX_ID and (found := self._select("e.id = ?", example_id)):
            return found[0]
        raise EdgeCLError(
            f"There is no example {example_id}. `edge-cl examples list` shows the ids."
        )

    def with_digest(self, digest: bytes) -> StoredExample | None:
        return next(iter(self._select("e.digest = ? LIMIT 1", digest)), None)

    def after(self, last_id: int, limit: int) -> list[StoredExample]:
        """The next entries of the journal."""
        condition = "e.id > ? AND NOT e.from_bundle AND e.image_bytes > 0 ORDER BY e.id LIMIT ?"
        return self._select(condition, last_id, limit)

    def count_after(self, last_id: int) -> int:
        sql = "SELECT count(*) FROM examples WHERE id > ? AND NOT from_bundle AND image_bytes > 0"
        return int(self.database.value(sql, last_id))

    def from_bundle(self) -> list[StoredExample]:
        return self._select("e.from_bundle AND e.image_bytes > 0 ORDER BY e.id")

    def delete_from_bundle(self) -> None:
        self.database.rows("DELETE FROM examples WHERE from_bundle")

    def of_class(
        self, stored: StoredClass, limit: int = -1, offset: int = 0
    ) -> list[StoredExample]:
        """Newest first."""
        return self._select(
            "e.class_id = ? ORDER BY e.id DESC LIMIT ? OFFSET ?", stored.id, limit, offset
        )

    def sample(self, count: int) -> list[StoredExample]:
        """A fixed, arbitrary choice among those with images."""
        return self._select("e.image_bytes > 0 ORDER BY e.digest LIMIT ?", count)

    def image(self, example_id: int) -> bytes | None:
        data: bytes | None = self.database.value(
            "SELECT data FROM images WHERE example_id = ?", example_id
        )
        return data

    def counts(self) -> dict[str, int]:
        """Per class, the examples that the user labelled, with or without their images."""
        sql = """SELECT name, (SELECT count(*) FROM examples WHERE class_id = c.id AND NOT from_bundle)
            FROM classes c ORDER BY id"""
        return dict(self.database.rows(sql))

    def given_labels(self) -> set[str]:
        return {row[0] for row in self.database.rows("SELECT DISTINCT given_label FROM examples")}

    def image_bytes(self) -> int:
        return int(self.database.value("SELECT total(image_bytes) FROM examples"))

    def reserve_ids(self, last_id: int) -> None:
        """Later examples get ids above this one."""
        self.database.rows("DELETE FROM sqlite_sequence WHERE name = 'examples'")
        self.database.rows("INSERT INTO sqlite_sequence VALUES ('examples', ?)", last_id)

    def move(
        self, example: StoredExample, stored: StoredClass, given_label: str | None = None
    ) -> int:
        """Into another class, and to the end of the journal, so that it is learned again there."""
        new_id = int(
            self.database.value("SELECT seq + 1 FROM sqlite_sequence WHERE name = 'examples'")
        )
        sql = """UPDATE examples SET id = ?, class_id = ?, given_label = ?, representative = 0,
            from_bundle = 0 WHERE id = ?"""
        self.database.rows(sql, new_id, stored.id, given_label or example.given_label, example.id)
        self.reserve_ids(new_id)
        return new_id

    def delete(self, example: StoredExample) -> None:
        self.database.rows("DELETE FROM examples WHERE id = ?", example.id)

    def enforce_quota(self, quota_bytes: int, last_learned: int) -> None:
        """Drop learned images, from the largest class first. Their labels stay counted."""
        if self.image_bytes() <= quota_bytes:
            return
        sizes = dict(
            self.database.rows("SELECT class_id, sum(image_bytes) FROM examples GROUP BY class_id")
        )
        sql = """SELECT id, image_bytes FROM examples
            WHERE class_id = ? AND image_bytes > 0 AND id <= ? ORDER BY digest"""
        victims = {class_id: self.database.rows(sql, class_id, last_learned) for class_id in sizes}
        excess = sum(sizes.values()) - quota_bytes
        while excess > 0 and (candidates := [class_id for class_id in sizes if victims[class_id]]):
            largest = max(candidates, key=sizes.__getitem__)
            example_id, size = victims[largest].pop()
            self.database.rows("DELETE FROM images WHERE example_id = ?", example_id)
            self.database.rows("UPDATE examples SET image_bytes = 0 WHERE id = ?", example_id)
            sizes[largest] -= size
            excess -= size
