"""The table of classes: each has a name, and a slot in the model's head."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from edge_cl.errors import EdgeCLError, suggest
from edge_cl.state.database import Database


@dataclass(frozen=True)
class StoredClass:
    """An id is never used again, though a slot and a name may be."""

    id: int
    name: str
    slot: int
    name_in_bundle: str | None


@dataclass(frozen=True)
class Classes:
    database: Database

    def all(self) -> list[StoredClass]:
        rows = self.database.rows("SELECT id, name, slot, name_in_bundle FROM classes ORDER BY id")
        return [StoredClass(*row) for row in rows]

    def find(self, name: str) -> StoredClass | None:
        sql = "SELECT id, name, slot, name_in_bundle FROM classes WHERE name = ?"
        return next((StoredClass(*row) for row in self.database.rows(sql, name)), None)

    def named(self, name: str) -> StoredClass:
        if found := self.find(name):
            return found
        raise EdgeCLError(
            f"There is no class '{name}'. {suggest(name, (c.name for c in self.all()))}"
        )

    def check_room(self, names: Collection[str], capacity: int) -> None:
        known = {stored.name for stored in self.all()}
        if len(known.union(names)) > capacity:
            new = [name for name in dict.fromkeys(names) if name not in known]
            raise EdgeCLError(
                f"There is no room for the class '{new[max(0, capacity - len(known))] if new else ''}': "
                f"that makes {len(known) + len(new)} classes, and the bundle holds {capacity}. Delete a "
                "class, or build a bundle with a larger --max-classes and move to it with `edge-cl relearn`."
            )

    def ensure(self, name: str, capacity: int) -> StoredClass:
        """The class of this name. A new one gets the lowest free slot."""
        if not self.find(name):
            self.check_room([name], capacity)
            slot = min(set(range(capacity)) - {stored.slot for stored in self.all()})
            self.add(name, slot)
        return self.named(name)

    def add(self, name: str, slot: int) -> None:
        self.database.rows("INSERT INTO classes (name, slot) VALUES (?, ?)", name, slot)

    def rename(self, stored: StoredClass, name: str) -> None:
        self.database.rows("UPDATE classes SET name = ? WHERE id = ?", name, stored.id)

    def delete(self, stored: StoredClass) -> None:
        """With its examples. If a bundle brought it, no later bundle brings it back."""
        removed = self.database.get("removed_classes", [])
        self.database.put(
            "removed_classes", sorted({*removed, stored.name_in_bundle or stored.name})
        )
        self.database.rows("DELETE FROM classes WHERE id = ?", stored.id)

    def adopt(self, names: Sequence[str], capacity: int) -> dict[int, StoredClass]:
        """Give a bundle's classes its slots, and the others the rest. Returns the former, by slot."""
        before, removed = self.all(), self.database.get("removed_classes", [])
        self.database.rows("UPDATE classes SET slot = NULL, name_in_bundle = NULL")
        by_name = {c.name: c.id for c in before} | {
            c.name_in_bundle: c.id for c in before if c.name_in_bundle
        }
        for slot, name in enumerate(names):
            if name not in by_name and name not in removed:
                by_name[name] = self.database.insert("INSERT INTO classes (name) VALUES (?)", name)
            sql = "UPDATE classes SET slot = ?, name_in_bundle = ? WHERE id = ?"
            self.database.rows(sql, slot, name, by_name.get(name))
        classes = self.all()
        if len(classes) > capacity:
            raise EdgeCLError(
                f"The bundle holds {capacity} classes, and {len(classes)} are needed. "
                "Build it with a larger --max-classes."
            )
        free = sorted(set(range(capacity)) - {stored.slot for stored in classes})
        for stored, slot in zip(
            (c for c in classes if c.name_in_bundle is None), free, strict=False
        ):
            self.database.rows("UPDATE classes SET slot = ? WHERE id = ?", slot, stored.id)
        return {stored.slot: stored for stored in classes if stored.name_in_bundle is not None}
