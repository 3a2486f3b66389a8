"""Which files of a folder are pictures, and why the others are left out."""

import collections
import logging
import os
import pathlib
from typing import NamedTuple

from fscil_jax.data import decoding, names
from fscil_jax.errors import printable

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
# What operating systems and tools leave behind. Nobody needs to hear of it.
_LITTER = {
    *("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Icon\r", "Thumbs.db"),
    *("desktop.ini", ".DS_Store", ".localized", ".thumbnails", ".ipynb_checkpoints", ".git"),
}
_NAMED = 10  # The most skipped files that are named for each reason.


class Skipped(NamedTuple):
    path: str
    reason: str


class Listing(NamedTuple):
    """Paths, in sorted order."""

    pictures: list[str]
    skipped: list[Skipped]


def entries(folder: pathlib.Path | str) -> list[os.DirEntry[str]]:
    """Returns what a folder holds, without litter."""
    with os.scandir(folder) as found:
        kept = [e for e in found if e.name not in _LITTER and not e.name.startswith("._")]
    return sorted(kept, key=lambda entry: names.sort_key(entry.name))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Returns whether the entry is a folder that is not hidden."""
    return not entry.name.startswith(".") and os.path.isdir(entry)  # noqa: PTH112


def why_skipped(entry: os.DirEntry[str]) -> str | None:
    """Returns None for a picture: a file with an image's extension, or else an image's header."""
    name = entry.name.lower().rstrip()
    if name.startswith("."):
        return "hidden"
    if name.endswith(SUFFIXES):
        return None  # If it cannot be read, that is an error.
    if not os.path.isfile(entry):  # noqa: PTH113
        return "a link to nothing" if entry.is_symlink() else "not a regular file"
    match decoding.format_of(entry.path):
        case None:
            return "not an image in a supported format"
        case "TIFF" if "." in name:  # DNG, CR2, NEF and others. A TIFF reader gets only a preview.
            return "camera raw, or a TIFF without .tif"
    return None


def below(folder: pathlib.Path | str, seen: set[str] | None = None) -> Listing:
    """Returns the files in a folder and below it. Links are followed once."""
    seen, real = set() if seen is None else seen, os.path.realpath(folder)
    listing = Listing([], [])
    if real in seen:
        return listing
    seen.add(real)
    for entry in entries(folder):
        if not entry.is_file(follow_symlinks=False) and is_folder(entry):
            inner = below(entry.path, seen)
            listing.pictures.extend(inner.pictures)
            listing.skipped.extend(inner.skipped)
        elif reason := why_skipped(entry):
            listing.skipped.append(Skipped(entry.path, reason))
        else:
            listing.pictures.append(entry.path)
    return listing


def describe(skipped: list[Skipped]) -> list[str]:
    """Returns a sentence for each reason, which counts its files and names the first."""
    by_reason = collections.defaultdict(list)
    for path, reason in skipped:
        by_reason[reason].append(path)
    return [
        f"skipped {len(paths)} file{'s' * (len(paths) > 1)} ({reason}): {some(paths)}"
        for reason, paths in by_reason.items()
    ]


def some(names: list[str]) -> str:
    """Returns the first few names, and how many more there are."""
    more = f" and {len(names) - _NAMED} more" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + more


def report(skipped: list[Skipped]) -> None:
    """Warns of the files that were left out."""
    for sentence in describe(skipped):
        logging.getLogger("fscil_jax").warning("%s", printable(sentence))
