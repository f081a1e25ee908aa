"""Changes to files that are atomic, and are taken back if the installation fails."""

import os
import stat
from contextlib import ExitStack
from pathlib import Path


def _draft(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    draft.unlink(missing_ok=True)
    return draft


def _write(path: Path, content: bytes, mode: int) -> None:
    draft = _draft(path)
    draft.touch(mode)
    if path.exists() and os.geteuid() == 0:  # the service reads its settings by their group
        os.chown(draft, path.stat().st_uid, path.stat().st_gid)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _link(path: Path, target: Path) -> None:
    draft = _draft(path)
    draft.symlink_to(target)
    draft.replace(path)


def _remember(undo: ExitStack, path: Path) -> None:
    if path.is_symlink():
        undo.callback(_link, path, path.readlink())
    elif path.exists():
        undo.callback(_write, path, path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
    else:
        undo.callback(path.unlink, missing_ok=True)


def write(undo: ExitStack, path: Path, content: bytes, mode: int = 0o644) -> None:
    _remember(undo, path)
    _write(path, content, mode)


def link(undo: ExitStack, path: Path, target: Path) -> None:
    _remember(undo, path)
    _link(path, target)
