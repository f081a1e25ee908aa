"""The order in which the photos of class folders were taken, from whatever still tells it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from edge_cl.data.images import exif_time
from edge_cl.errors import ImageError
from edge_cl.names import natural_order

_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
    r"(?:(?:\D| at )?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)(?:[-_.]?(\d{1,6}))?)?(?!\d)"
)
_UNIX_TIME = re.compile(r"(?<![0-9a-zA-Z])([12]\d{9})\.?(\d{3,9})?(?![0-9a-zA-Z])")
_LAST_NUMBER = re.compile(r"(\d{1,18})(?=\D*$)")
Times = Sequence[float]


def time_in(text: str) -> float | None:
    """Seconds since 1970 from a date, year first, or from a Unix time. Zones are ignored."""
    for found in _DATE.finditer(text):
        year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
        with suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
            return moment.timestamp() + float(f"0.{found[7] or 0}")
    unix = _UNIX_TIME.search(text)
    return float(f"{unix[1]}.{unix[2] or 0}") if unix else None


def _running_numbers(files: Sequence[Path]) -> Times | None:
    """One count through all the classes. Numbers that start again in each class tell nothing."""
    found = [_LAST_NUMBER.search(file.stem) for file in files]
    numbers = [int(number[1]) for number in found if number]
    prefixes = {number.string[: number.start()] for number in found if number}
    return numbers if len(set(numbers)) == len(files) and len(prefixes) == 1 else None


def _file_times(files: Sequence[Path], labels: Sequence[str]) -> Times | None:
    """Unless a copy made them: then they tie, or run through class after class within moments."""
    times = [file.stat().st_mtime for file in files]
    if 2 * len(set(times)) <= len(times):
        return None
    quick = len(times) > 1 and np.median(np.diff(np.sort(times))) < 1
    return None if quick and not _mixes_classes(times, labels) else times


def _mixes_classes(times: Times, labels: Sequence[str]) -> bool:
    """Whether a class comes back after another. Files that tie may have come in any order."""
    spans = []
    for _, group in groupby(sorted(zip(labels, times, strict=True)), lambda pair: pair[0]):
        own = [time for _, time in group]
        spans.append((own[0], own[-1]))
    spans.sort()
    return any(later[0] < earlier[1] for earlier, later in pairwise(spans))


def by_time(files: Sequence[Path], labels: Sequence[str]) -> tuple[list[int], str] | None:
    """The files' indices in order of time, and what told it; None if nothing does.

    Files that are no images have no say, and come last.
    """
    taken: dict[int, float | None] = {}
    for row, file in enumerate(files):
        with suppress(ImageError):
            taken[row] = time_in(exif_time(file)) or time_in(file.name)
    rows = list(taken)
    images, names = [files[row] for row in rows], [labels[row] for row in rows]

    def ordered(times: Times, basis: str) -> tuple[list[int], str]:
        ranks = sorted(range(len(rows)), key=lambda i: (times[i], natural_order(images[i].name)))
        return [rows[i] for i in ranks] + [r for r in range(len(files)) if r not in taken], basis

    known = [time for time in taken.values() if time is not None]
    if len(known) == len(rows):
        return ordered(known, "the times in their EXIF data or names")
    lacking = f" ({len(rows) - len(known)} of {len(rows)} have no time of their own)" * bool(known)
    clues = [
        (times, basis + lacking)
        for times, basis in (
            (_running_numbers(images), "the numbers in their names"),
            (_file_times(images, names), "their files' times of modification"),
        )
        if times
    ]
    # Renaming and copying go class by class, so a clue that mixes the classes is the likelier one.
    clues.sort(key=lambda clue: not _mixes_classes(clue[0], names))
    return ordered(*clues[0]) if clues else None
