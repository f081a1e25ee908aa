"""One connection to a STATE's database: durable transactions, migrations and the writer's lock."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from edge_cl.errors import EdgeCLError, StateBusyError, StorageError
from edge_cl.state.schema import APPLICATION_ID, FORMAT_VERSION, MIGRATIONS

DATABASE_FILE = "state.db"
_LOCK_FILE = "writer.lock"
_HINT_FILE = "writer.hint"  # a writer that stays, like the service, says here how to reach it


def now() -> str:
    """For people to read. A board may have no clock, so nothing is ordered by it."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Database:
    """Safe to share among threads.

    It uses a rollback journal, not WAL: the database is then one file that can be copied, and
    `synchronous=EXTRA` makes a commit outlast a power cut.
    """

    def __init__(self, folder: Path, create: bool = False) -> None:
        self.folder, self._path = folder, folder / DATABASE_FILE
        self._mutex = threading.RLock()
        self._writer_lock: Any = None
        with self._translated():
            self._connection = sqlite3.connect(
                f"{self._path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}",
                timeout=30,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        for pragma in (
            "synchronous=EXTRA",
            "foreign_keys=ON",
            "secure_delete=FAST",
            "trusted_schema=OFF",
        ):
            self.rows(f"PRAGMA {pragma}")
        if not create and self.value("PRAGMA application_id") != APPLICATION_ID:
            raise EdgeCLError(f"{self._path} is empty, or no edge-cl database.")
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise EdgeCLError(
                f"{self.folder}: this STATE has format {version}, and this edge-cl reads up to "
                f"{FORMAT_VERSION}. Upgrade edge-cl."
            )
        if version < FORMAT_VERSION:
            with self.transaction():
                for migration in MIGRATIONS[self.value("PRAGMA user_version") :]:
                    for statement in migration:
                        self.rows(statement)
                self.rows(f"PRAGMA application_id={APPLICATION_ID}")
                self.rows(f"PRAGMA user_version={FORMAT_VERSION}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise StorageError(f"{self._path}: {error}.") from error

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        with self._mutex, self._translated():
            return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def insert(self, sql: str, *parameters: Any) -> int:
        with self._mutex, self._translated():
            return self._connection.execute(sql, parameters).lastrowid or 0

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """All or nothing. Inside another transaction, it is part of that one."""
        with self._mutex:
            if self._connection.in_transaction:
                yield
                return
            self.rows("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self.rows("COMMIT")
            finally:
                with self._translated():
                    self._connection.rollback()

    def get(self, key: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM meta WHERE key = ?", key)
        return default if text is None else json.loads(text)

    def put(self, key: str, value: Any) -> None:
        self.rows("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, json.dumps(value))

    def claim(self) -> None:
        """Become the one writer. The lock ends with the process, so a crash leaves none behind."""
        from filelock import FileLock, Timeout  # noqa: PLC0415  (slow to import; readers do without)

        with self._mutex:
            if self._writer_lock is None:
                lock = FileLock(self.folder / _LOCK_FILE, thread_local=False)
                try:
                    lock.acquire(timeout=0.5)
                except Timeout as error:
                    advice = "Wait for it, or stop it."
                    with suppress(OSError):
                        advice = (self.folder / _HINT_FILE).read_text("utf-8", "replace").strip()
                    raise StateBusyError(
                        f"Another process is writing to {self.folder}. {advice}"
                    ) from error
                except OSError as error:
                    raise StorageError(
                        f"{self.folder} cannot be written to: {error.strerror}."
                    ) from error
                self._writer_lock = lock

    def release(self) -> None:
        with self._mutex:
            if self._writer_lock is not None:
                self._writer_lock.release()
                self._writer_lock = None

    def close(self) -> None:
        with self._mutex:
            self._connection.close()
            self.release()
