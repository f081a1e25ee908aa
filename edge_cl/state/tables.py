"""Keeping the tables of classes and examples equal to what the journal says."""

from dataclasses import asdict, dataclass

from edge_cl.state.classes import Classes
from edge_cl.state.database import Database, now
from edge_cl.state.examples import Examples
from edge_cl.state.journal import Journal
from edge_cl.state.labels import ALIVE, DELETED, PURGED, ClassRecord, ExampleRecord, Labels


@dataclass(frozen=True)
class Tables:
    """The classes and examples as the journal's records. Use it inside a transaction."""

    database: Database

    def classes(self) -> dict[str, tuple[int, ClassRecord]]:
        """Each class's id and record, by uid."""
        rows = self.database.rows(
            """SELECT uid, id, name, live, name_in_bundle, bundle_slot, merged_into, base_in
            FROM classes ORDER BY id"""
        )
        return {
            uid: (id_, ClassRecord(name, bool(live), *rest)) for uid, id_, name, live, *rest in rows
        }

    def examples(self) -> dict[str, tuple[int, ExampleRecord]]:
        """Each example's id and record, by uid."""
        rows = self.database.rows(
            """SELECT e.uid, e.id, c.uid, status, given_label, lower(hex(digest)), from_bundle
            FROM examples e LEFT JOIN classes c ON c.id = e.class_id ORDER BY e.id"""
        )
        return {
            uid: (id_, ExampleRecord(class_uid, status, given, digest, bool(from_bundle)))
            for uid, id_, class_uid, status, given, digest, from_bundle in rows
        }

    def match(self, labels: Labels) -> bool:
        """Whether the tables hold these labels, under the ids that the journal gives."""
        sql = "SELECT count(example) FROM journal WHERE example NOT IN (SELECT id FROM examples)"
        return (
            labels.classes == {uid: record for uid, (_, record) in self.classes().items()}
            and labels.examples == {uid: record for uid, (_, record) in self.examples().items()}
            and not self.database.value(sql)
        )

    def update(self, capacity: int) -> Labels:
        """Replay the journal, and write what differs. `capacity` is the head's number of slots."""
        database, labels = self.database, Labels.of(Journal(self.database).entries())
        class_ids, classes = {}, self.classes()
        for uid, record in labels.classes.items():
            if uid not in classes:
                class_ids[uid] = database.insert("classes", uid=uid, **asdict(record))
                continue
            class_ids[uid], before = classes[uid]
            if record != before:
                database.update("classes", class_ids[uid], **asdict(record))
        Classes(database).assign_slots(capacity)
        revision = Examples(database).revision()
        for uid, (id_, old) in self.examples().items():
            if (new := labels.examples.get(uid, old)) == old:
                continue
            database.update(
                "examples",
                id_,
                class_id=class_ids[new.class_uid],
                status=new.status,
                given_label=new.given_label,
                digest=bytes.fromhex(new.digest),
                from_bundle=new.from_bundle,
            )
            if _as_learned(new) != _as_learned(old):
                revision += 1
                database.update("examples", id_, revision=revision, representative=False)
            if new.status != old.status:
                database.update(
                    "examples", id_, deleted_at=now() if new.status == DELETED else None
                )
            if new.status == PURGED:
                database.update("examples", id_, source="", image_bytes=0)
                for table in ("images", "features"):
                    database.rows(f"DELETE FROM {table} WHERE example_id = ?", id_)
        database.reserve_ids("examples", revision)
        return labels

    def record(self) -> None:
        """Add journal entries for whatever the tables hold and the journal lacks."""
        journal, classes = Journal(self.database), self.classes()
        known = Labels.of(journal.entries())
        if differing := {
            u: asdict(r) for u, (_, r) in classes.items() if known.classes.get(u) != r
        }:
            journal.append("set classes", {"classes": differing})
            known = Labels.of(journal.entries())
        for uid, (id_, record) in self.examples().items():
            if record.class_uid in classes and known.examples.get(uid) != record:
                body, name = (
                    {"example": uid, "record": asdict(record)},
                    classes[record.class_uid][1].name,
                )
                journal.append("set example", body, name=name, example=id_)


def _as_learned(example: ExampleRecord) -> tuple[str, bool] | None:
    return (example.class_uid, example.from_bundle) if example.status == ALIVE else None
