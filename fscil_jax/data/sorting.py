"""Copies of files, in one folder per class."""

import contextlib
import filecmp
import hashlib
import itertools
import os
import pathlib
import re
import shutil

REJECTED = "none of these"  # The folder of the images that got no class.
# What some system refuses in a name, or would hide; and the sign that stands for those.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-F]{2})|^[. ]|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|{REJECTED}", re.IGNORECASE)
_LONGEST = 240  # Bytes in a name, which leaves room for a number.


def folder_name(label: str | None) -> str:
    """Returns the class's name, with %XX for what a folder's name cannot have."""
    if label is None:
        return REJECTED
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    if _RESERVED.fullmatch(name):
        return f"%{ord(name[0]):02X}{name[1:]}"
    if len(raw := name.encode()) > _LONGEST:
        return f"{raw[:200].decode(errors='ignore')}-{hashlib.sha256(raw).hexdigest()[:8]}"
    return name


def copy_into(folder: pathlib.Path, file: pathlib.Path) -> bool:
    """Copies the file under a free name. Returns false if the folder already has that copy."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = os.fsdecode(os.fsencode(file.stem)[:_LONGEST])
    numbered = (f"{stem} ({number}){file.suffix}" for number in itertools.count(2))
    for name in itertools.chain([file.name], numbered):
        target = folder / name
        try:
            target.touch(exist_ok=False)  # Takes the name, in one step.
            break
        except FileExistsError:
            if target.is_file() and filecmp.cmp(file, target, shallow=False):
                return False
    try:
        shutil.copyfile(file, target)
        with contextlib.suppress(OSError):  # Not every file system keeps dates.
            shutil.copystat(file, target)
    except BaseException:
        target.unlink()
        raise
    return True
