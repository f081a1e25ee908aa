"""Folders of class folders, as people and their operating systems really leave them."""

import os
from pathlib import Path

from edge_cl.errors import EdgeCLError
from edge_cl.names import class_name, natural_order

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SYSTEM_FILES = (".ds_store", "thumbs.db", "desktop.ini")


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
                classes.setdefault(class_name(path.name), []).extend(files)
            except EdgeCLError as error:
                skipped.append(f"{str(path)!r}: {error}")
    return classes
