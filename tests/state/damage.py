"""Damage to a STATE's file, as a failing card does it."""

import sqlite3
from contextlib import closing

PAGE = 4096


def sql(state, statement, *parameters):
    with closing(sqlite3.connect(state / "state.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def page_with(state, content):
    """The number, from 0, of a table's top page, or of the page that holds the middle of some bytes."""
    if isinstance(content, str):
        return sql(state, "SELECT rootpage FROM sqlite_master WHERE name = ?", content)[0][0] - 1
    middle = content[len(content) // 2 :][:24]
    return (state / "state.db").read_bytes().index(middle) // PAGE


def overwrite(state, offset, data):
    with (state / "state.db").open("r+b") as file:
        file.seek(offset)
        file.write(data)


def zero_page(state, page):
    overwrite(state, page * PAGE, bytes(PAGE))
