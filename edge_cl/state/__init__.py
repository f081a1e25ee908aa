"""A STATE on disk: its bundle and one SQLite database."""
