"""A loop's state as plain records, and back. The model's weights are saved beside them."""

from collections.abc import Mapping
from typing import Any

from edge_cl.learning.loop import Loop, parts_of


def _stateful(loop: Loop) -> dict[str, Any]:
    parts = {path: part for path, part in parts_of(loop.strategy) if hasattr(part, "state")}
    return parts | {"workspace": loop.workspace}


def save(loop: Loop) -> dict[str, Any]:
    """It shares lists and arrays with the loop, so store it before the loop goes on."""
    parts = {path: vars(part.state) for path, part in _stateful(loop).items()}
    return {"parts": parts, "rng": loop.workspace.rng.bit_generator.state}


def restore(loop: Loop, saved: Mapping[str, Any]) -> None:
    """A part or a field that was not saved keeps its default, so a release can add either."""
    for path, part in _stateful(loop).items():
        part.state = type(part.state)(**saved["parts"].get(path, {}))
    loop.workspace.rng.bit_generator.state = saved["rng"]
