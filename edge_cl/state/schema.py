"""The database's tables. docs/formats.md explains them."""

APPLICATION_ID = 0x4544434C  # "EDCL"

MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE classes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            slot INTEGER UNIQUE,
            name_in_bundle TEXT)""",
        """CREATE TABLE examples (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            class_id INTEGER NOT NULL REFERENCES classes ON DELETE CASCADE,
            digest BLOB NOT NULL,
            given_label TEXT NOT NULL,
            source TEXT NOT NULL,
            representative INTEGER NOT NULL,
            from_bundle INTEGER NOT NULL,
            image_bytes INTEGER NOT NULL)""",
        "CREATE INDEX examples_by_digest ON examples (digest)",
        "CREATE INDEX examples_by_label ON examples (given_label)",
        "CREATE INDEX examples_by_class ON examples (class_id, from_bundle, image_bytes)",
        """CREATE TABLE images (
            example_id INTEGER PRIMARY KEY REFERENCES examples ON DELETE CASCADE ON UPDATE CASCADE,
            data BLOB NOT NULL)""",
        """CREATE TABLE snapshots (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            time TEXT NOT NULL,
            reason TEXT NOT NULL,
            last_example INTEGER NOT NULL,
            model BLOB NOT NULL,
            familiarity BLOB,
            loop BLOB)""",
        "CREATE TABLE arrays (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE events (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            time TEXT NOT NULL,
            kind TEXT NOT NULL,
            seen INTEGER NOT NULL,
            detail TEXT NOT NULL)""",
    ]
]
"""Entry n takes a database from format n to n + 1. Released entries never change."""

FORMAT_VERSION = len(MIGRATIONS)
