"""Folders of class folders, as people and their operating systems really leave them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from edge_cl.errors import EdgeCLError
from edge_cl.files import new_folder
from edge_cl.names import class_name, natural_order

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SYSTEM_FILES = (".ds_store", "thumbs.db", "desktop.ini")
_UNSAFE = re.compile(r'[/\\:*?"<>|]|^\.|\.$')


def _is_ours(folder: str) -> bool:
    return not folder.startswith(".") and folder not in _SYSTEM_FOLDERS


def subfolder(folder: Path, *names: str) -> Path | None:
    """The folder inside that has one of these names, in any case."""
    found = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}
    return next((found[name] for name in names if name in found), None)


def files_under(folder: Path, skipped: list[str]) -> list[Path]:
    """Every file at any depth. Whether it is an image shows when it is read, not in its name."""
    paths = []
    for parent, folders, files in os.walk(folder, onerror=lambda error: skipped.append(str(error))):
        folders[:] = filter(_is_ours, folders)
        for name in files:
            if name.lower() in _SYSTEM_FILES:
                continue
            if name.startswith("."):
                skipped.append(f"{Path(parent, name)} is a hidden file.")
            else:
                paths.append(Path(parent, name))
    return sorted(paths, key=lambda path: natural_order(str(path)))


def class_folders(root: Path, skipped: list[str]) -> dict[str, list[Path]]:
    """Each class's files. What is left out is added to `skipped`, with the reason."""
    classes: dict[str, list[Path]] = {}
    for path in sorted(root.iterdir()):
        if not _is_ours(path.name) or path.name.lower() in _SYSTEM_FILES:
            continue
        if not path.is_dir():
            skipped.append(f"{path} is in no class folder.")
        elif not (files := files_under(path, skipped)):
            skipped.append(f"{path} is an empty class.")
        else:
            try:
                classes.setdefault(class_name(_unescaped(path.name)), []).extend(files)
            except EdgeCLError as error:
                skipped.append(f"{str(path)!r}: {error}")
    return classes


def _escaped(name: str) -> str:
    """A class name as a folder's: what a file system would refuse or obey is written as in a URL."""
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name)


def _unescaped(folder: str) -> str:
    """Only what `_escaped` would write is undone, so a folder called `50%25` or `100%` stays."""
    return unquote(folder) if _escaped(unquote(folder)) == folder else folder


def write_class_folders(out: Path, images: Iterable[tuple[str, int, bytes]]) -> int:
    """Write (class, number, PNG or JPEG) so that `class_folders` reads the same classes back."""
    count = 0
    with new_folder(out) as draft:
        for name, number, content in images:
            folder = draft / _escaped(name)
            folder.mkdir(exist_ok=True)
            (folder / f"{number}.{'png' if content[1:4] == b'PNG' else 'jpg'}").write_bytes(content)
            count += 1
    return count
