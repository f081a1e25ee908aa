"""The journal: every label and edit, in entries that never change. All else follows from it."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

from edge_cl.state.database import Database, now
from edge_cl.state.meta import Meta, checksum_of

ActionKey = tuple[str, int]
"""An action's id across boards: its board, and its number there."""


def new_uid() -> str:
    """An id for a board, class or example that no other board will make."""
    return uuid.uuid4().hex[:16]


@dataclass(frozen=True)
class Entry:
    """One change. docs/formats.md lists the kinds and their bodies.

    `number` counts its board's entries, and `clock` is a Lamport counter. `name` is that of the
    class in question at the time. `action` and `example` are this STATE's own ids.
    """

    board: str
    number: int
    clock: int
    time: str
    kind: str
    name: str | None
    body: dict[str, Any]
    action: int | None
    example: int | None

    @property
    def action_key(self) -> ActionKey | None:
        return None if self.action is None else (self.board, self.body["action"])


@dataclass(frozen=True)
class Journal:
    database: Database

    def next_action(self) -> int:
        return int(self.database.value("SELECT max(action) FROM journal") or 0) + 1

    def append(
        self,
        kind: str,
        body: dict[str, Any],
        *,
        name: str | None = None,
        action: int | None = None,
        example: int | None = None,
    ) -> None:
        """Add an entry. One without an `action` is never listed or undone."""
        database, board = self.database, Meta(self.database).get("board")
        number = database.value("SELECT max(number) FROM journal WHERE board = ?", board) or 0
        clock = database.value("SELECT clock FROM journal ORDER BY id DESC LIMIT 1") or 0
        text = json.dumps(body | ({"action": action} if action else {}), separators=(",", ":"))
        row = (board, number + 1, clock + 1, now(), kind, name, text, action, example)
        sql = "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        database.rows(sql, *row, checksum_of(*row))

    def entries(self, condition: str = "1", *parameters: Any) -> list[Entry]:
        """The entries that meet an SQL condition, in the order in which they apply."""
        sql = f"SELECT * FROM journal WHERE {condition} ORDER BY clock, board"
        entries = []
        for id_, *row, checksum in self.database.rows(sql, *parameters):
            if checksum != checksum_of(*row):
                raise self.database.damaged(f"entry {id_} of its journal has changed")
            row[6] = json.loads(row[6])
            entries.append(Entry(*row))
        return entries
