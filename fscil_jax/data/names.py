"""Class names: the same text from any system, and no two that differ only by a slip."""

import os
import unicodedata
from collections.abc import Collection, Iterable

from fscil_jax.errors import UserError, require


def text(name: str) -> str:
    """Returns a name as composed Unicode. Bytes that the locale could not read must be UTF-8."""
    try:
        return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode())
    except UnicodeError as error:
        raise UserError(f"the name {name!a} is not valid UTF-8; rename it") from error


def sort_key(name: str) -> tuple[str, bytes]:
    """Orders file names in the same way on every system, whatever bytes they have."""
    raw = os.fsencode(name)
    return unicodedata.normalize("NFC", raw.decode(errors="replace")), raw


def require_distinct(given: Iterable[str], known: Collection[str] = ()) -> None:
    """Raises if a name that is not `known` differs from another only in case or spacing."""
    new = sorted(set(given).difference(known))
    first = {_loosely(name): name for name in known} if new else {}
    for name in new:
        other = first.setdefault(_loosely(name), name)
        require(
            other == name,
            f"the classes {other!r} and {name!r} differ only in capitals or spaces; give them "
            "one name if they are one class, or more different names if they are two",
        )


def _loosely(name: str) -> str:
    visible = "".join(c for c in name if unicodedata.category(c) != "Cf")
    squeezed = " ".join(visible.split())
    is_letter = sum(c.isalpha() for c in squeezed) <= 1  # `a` and `A` may well be two classes.
    return squeezed if is_letter else squeezed.casefold()
