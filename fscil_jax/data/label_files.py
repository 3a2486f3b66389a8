"""A CSV of paths and labels, as spreadsheets save it."""

import codecs
import csv
import io
import itertools
import os
import pathlib
import re
import unicodedata
from typing import Any

from fscil_jax.data import listing
from fscil_jax.errors import UserError, require

Rows = list[list[str]]
_PATH_TITLES = ("path", "filepath", "file", "filename", "imagepath", "image", "photo")
_LABEL_TITLES = ("label", "class", "classname", "category")
_SAMPLE = 50  # Rows that decide the separator, the columns and where the paths start.


def classes_in(file: pathlib.Path) -> dict[str, list[str]]:
    """Returns each label's paths. They start at the file's folder, or else the current one."""
    text = _text(file)
    starts = file.parent, pathlib.Path()
    readings = [(sign, start) for start in starts for sign in ",;\t"]
    separator, start = max(readings, key=lambda pair: _plausibility(text, *pair))
    rows = _rows(file, text, separator)
    require(
        rows and max(map(len, rows)) > 1, f"{file} must have a column of paths and one of labels"
    )
    rows = [row + [""] * (len(rows[0]) + 1 - len(row)) for row in rows]
    path_column, label_column, has_titles = _columns(file, rows, start)
    classes: dict[str, list[str]] = {}
    skipped, missing = [], []
    for row in rows[has_titles:]:
        path, label = _unquoted(row[path_column]), _unquoted(row[label_column]).strip()
        require(path.strip() or not label, f"{file} has a row of {label!r} without a path")
        if label:
            classes.setdefault(label, []).append(found := _found(start, path))
            missing += [] if found else [str(start / path)]
        elif path.strip():
            skipped.append(listing.Skipped(path, "no label"))
    require(not missing, f"{file} names files that do not exist: {listing.some(missing)}")
    require(classes, f"{file} labels no image")
    listing.report(skipped)
    return dict(sorted(classes.items()))


def _text(file: pathlib.Path) -> str:
    problem = (
        f"{file} is not a CSV in UTF-8; give a folder of class folders, or save it as CSV UTF-8"
    )
    require(
        not file.name.lower().endswith(listing.SUFFIXES),
        f"{file} is one image; give a folder "
        "that has one folder per class, or name its class with --label",
    )
    content = file.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError as error:  # A guess at the code page could garble a name unseen.
        raise UserError(problem) from error
    require("\0" not in text, problem)
    return re.sub(r"\Asep=.\r?\n", "", text)  # A hint to Excel.


def _reader(text: str, separator: str, strict: bool) -> Any:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(file: pathlib.Path, text: str, separator: str) -> Rows:
    reader, rows, line = _reader(text, separator, strict=True), [], 1
    try:
        for row in reader:
            rows += [row] if any(map(str.strip, row)) else []
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {line} of {file} has a stray quote: {error}") from error
    return rows


def _plausibility(text: str, separator: str, start: pathlib.Path) -> tuple[int, int]:
    """Returns how many of the first rows name a file, and how many have several cells."""
    first = itertools.islice(_reader(text[:100_000], separator, strict=False), _SAMPLE)
    split = [row for row in first if len(row) > 1]
    return sum(any(_is_file(start, cell) for cell in row) for row in split), len(split)


def _columns(file: pathlib.Path, rows: Rows, start: pathlib.Path) -> tuple[int, int, bool]:
    """Returns the columns of the paths and the labels, and whether the first row has titles."""
    sample, titles = rows[:_SAMPLE], [re.sub(r"[\W_]", "", cell.lower()) for cell in rows[0]]
    used = [i for i in range(len(titles)) if any(row[i].strip() for row in sample)]
    files = {i: sum(_is_file(start, row[i]) for row in sample) for i in used}
    path = max(used, key=lambda i: (files[i], titles[i] in _PATH_TITLES))
    others = [i for i in used if i != path]
    titled = [titles.index(title) for title in _LABEL_TITLES if title in titles]
    first = rows[0][path].strip()
    is_path = (
        _found(start, first) or first.lower().endswith(listing.SUFFIXES) or {*first} & {*"/\\"}
    )
    is_label = len(others) == 1 and any(row[others[0]] == rows[0][others[0]] for row in rows[1:])
    has_titles = titles[path] in _PATH_TITLES or not (is_path or is_label)
    labels = [i for i in titled if i != path and has_titles][:1] or others
    require(
        len(labels) == 1,
        f'cannot tell which column of {file} has the labels; give it the title "label"',
    )
    return path, labels[0], has_titles


def _is_file(start: pathlib.Path, cell: str) -> bool:
    return os.path.isfile(_found(start, _unquoted(cell)))  # noqa: PTH113


def _found(start: pathlib.Path, cell: str) -> str:
    """Returns the path that exists, though another system may have spelled it, or else ""."""
    tidy = cell.strip().replace("\\", "/")
    spellings = cell, tidy, *(unicodedata.normalize(form, tidy) for form in ("NFC", "NFD"))
    paths = (str(start / os.path.expanduser(name)) for name in spellings if tidy)  # noqa: PTH111
    return next(filter(os.path.exists, paths), "")


def _unquoted(cell: str) -> str:
    """Takes off the quote that keeps a spreadsheet from running text as a formula."""
    return re.sub(r"\A'(?=\s*[-=+@])", "", cell)
