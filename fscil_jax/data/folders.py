"""Folders of images as people have them: which pictures are of which class."""

import itertools
import logging
import os
import pathlib
import re
from collections.abc import Collection

from fscil_jax.data import listing, names, sorting
from fscil_jax.errors import UserError, printable, require

Classes = dict[str, list[str]]  # Each class's paths; names and paths in sorted order.
_TEST_FOLDERS = ("test", "val", "valid", "validation")
_DATE = re.compile(r"(19|20)\d\d(\D.*|[01]\d[0-3]\d(\D.*)?)?")  # Such as 2024 or 2024-05 Rome.
_MOST_PARTS = 5  # Parts or folds of a data set.


def classes_in(folder: pathlib.Path, known: Collection[str] = ()) -> Classes:
    """Returns the images of `folder/<class>/`. Every class must have some.

    A folder that has the name of a `known` class is a class, whatever it holds.
    """
    require(folder.exists(), f"there is no folder {folder}")
    require(folder.is_dir(), f"{folder} is a file; give a folder that has one folder per class")
    train, _ = train_and_test(folder)
    require(train == folder, f"{folder} holds parts of a data set, not classes; give one: {train}")
    classes: Classes = {}
    skipped, unknown = [], {}
    for entry in listing.entries(folder):
        if entry.name not in known and (reason := _why_no_class(entry)):
            skipped.append(listing.Skipped(entry.path, reason))
        elif listing.is_folder(entry):
            # A link back to the parent would put every class's images in this one.
            found = listing.below(entry.path, {os.path.realpath(folder)})
            classes.setdefault(name := names.text(entry.name), []).extend(found.pictures)
            skipped += found.skipped
            if found.pictures and name not in known:
                unknown[entry.path] = found.pictures
        elif (reason := listing.why_skipped(entry)) == "a link to nothing":
            raise UserError(f"{entry.path} is a link to nothing")
        else:
            skipped.append(listing.Skipped(entry.path, reason or "outside any class's folder"))
    require(classes, f"{folder} has no classes: put each class's images in {folder}/<class>/")
    if empty := ", ".join(repr(name) for name, paths in classes.items() if not paths):
        problem = f"{folder} has classes with no images: {empty}"
        raise UserError("; ".join([problem, *listing.describe(skipped)]))
    inner = dict(filter(None, itertools.starmap(_sub_folders, unknown.items())))
    _require_no_inner_classes(inner, len(classes), known)
    names.require_distinct(classes, known)
    listing.report(skipped)
    if joined := [path for path, subs in inner.items() if len(subs) > 1]:
        which = printable(", ".join(joined[:3])) + (" and others" if joined[3:] else "")
        logging.getLogger("fscil_jax").warning("all sub-folders count as one class in %s", which)
    return classes


def _why_no_class(entry: os.DirEntry[str]) -> str | None:
    """Tells the folders that the commands themselves write."""
    if entry.name == sorting.REJECTED:
        return "the folder of rejected images"
    is_model = any(pathlib.Path(entry).glob("state/*/checksums.json"))
    return "a model's folder" if is_model else None


def _require_no_inner_classes(
    inner: dict[str, set[str]], classes: int, known: Collection[str]
) -> None:
    """Raises if folders, given with their sub-folders, seem to hold classes rather than be them.

    A folder may hold classes if it has no pictures of its own. It is suspect if it is the only one
    and has several sub-folders, if those are known classes, or if its neighbours have the same.
    """
    if classes == 1:
        suspects = [path for path, subs in inner.items() if len(subs) > 1]
    elif classes <= max(_MOST_PARTS, *map(len, inner.values()), 0):
        alike = [
            (a, b)
            for a, b in itertools.permutations(inner, 2)
            if len(inner[a]) > 1 and 2 * len(inner[a] & inner[b]) > len(inner[b])
        ]
        suspects = [a for a, _ in alike] if 2 * len({*itertools.chain(*alike)}) >= classes else []
    else:  # Many classes with the same few sub-folders, such as front/ and back/.
        suspects = []
    suspects += [path for path, subs in inner.items() if subs.issubset(known)]
    if suspects:
        subs = ", ".join(sorted(inner[suspects[0]])[:3])
        raise UserError(
            f"{suspects[0]} seems to hold classes ({subs}); give that folder instead"
            + "".join(f", or {other}" for other in list(dict.fromkeys(suspects))[1:3])
            + ". If it is one class, put one of its images directly in the class's folder"
        )


def _sub_folders(folder: str, pictures: list[str]) -> tuple[str, set[str]] | None:
    """Returns the level at which the pictures part into folders, and those folders' names.

    Returns None if some pictures lie at that level, or if the folders are named after dates.
    """
    below = {tuple(path[len(folder) + 1 :].split(os.sep)[:-1]) for path in pictures}  # noqa: PTH206
    while all(len(parts) > 1 for parts in below) and len({parts[0] for parts in below}) == 1:
        folder, below = f"{folder}{os.sep}{min(below)[0]}", {parts[1:] for parts in below}
    if () in below:
        return None
    subs = {names.sort_key(parts[0])[0] for parts in below}
    return None if all(map(_DATE.fullmatch, subs)) else (folder, subs)


def train_and_test(folder: pathlib.Path) -> tuple[pathlib.Path, pathlib.Path | None]:
    """Returns the folders of the training classes and the test classes. A class may be "train"."""
    inside = {e.name.lower(): folder / e.name for e in _folders(folder)}
    test = next((inside[name] for name in _TEST_FOLDERS if name in inside), None)
    train = inside.get("train")
    if train and (test or len(inside) == 1) and _folders(train):
        return train, test
    return folder, None


def _folders(folder: pathlib.Path) -> list[os.DirEntry[str]]:
    return list(filter(listing.is_folder, listing.entries(folder)))
