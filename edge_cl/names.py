"""Class names: the one spelling of each, and the order in which lists show them."""

import re
import unicodedata

from edge_cl.errors import EdgeCLError

MAX_NAME_LENGTH = 200


def class_name(label: object) -> str:
    """The label as text, trimmed and composed, so that macOS's `café` is everyone else's."""
    name = unicodedata.normalize("NFC", str(label)).strip().lstrip("\ufeff")
    one_line = not any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in name)
    if label is None or not one_line or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise EdgeCLError(
            f"A class name must be one line of 1 to {MAX_NAME_LENGTH} characters, "
            f"found {str(label)[:60]!r}."
        )
    return name


def natural_order(name: str) -> list[tuple[int, int, str]]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"([0-9]+)", name)
    return [(0, int(p), p) if i % 2 else (1, 0, p) for i, p in enumerate(parts) if p]
