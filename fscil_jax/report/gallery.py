"""Pages of thumbnails."""

import base64
import contextlib
import html
import io
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from fscil_jax import paths
from fscil_jax.data import images, pictures
from fscil_jax.errors import UserError, printable, require
from fscil_jax.report import document

MOST = 300  # Thumbnails in one gallery.
_SIDE = 160
_MARK = "<!-- fscil-jax photo report -->"
_STYLE = f"""
section {{ display: grid; grid-template-columns: repeat(auto-fill, {_SIDE}px); gap: .6em;
          margin-bottom: 1em }}
figure {{ margin: 0; font-size: 13px; line-height: 1.3; overflow-wrap: anywhere }}
figure > :first-child {{ display: block; width: {_SIDE}px; height: {_SIDE}px; object-fit: contain;
                        margin-bottom: .3em; background: #f2f2f2; text-align: center }}
figure > span {{ line-height: {_SIDE}px; color: #666 }}
small {{ display: block; color: #666 }}
"""


class Card(NamedTuple):
    picture: Any  # What `pictures.decode` takes, or None.
    heading: str
    remark: str = ""


class Page(NamedTuple):
    title: str
    parts: list[str]


def of(cards: Sequence[Card]) -> str:
    """Returns the HTML of the first cards, and says if there are more."""
    figures = "".join(images.in_threads(_figure, cards[:MOST]))
    more = f"These are the first {MOST} of {len(cards)}; --format=json lists all."
    return f"<section>{figures}</section>" + document.text(more) * (len(cards) > MOST)


def vacant(file: paths.PathLike) -> pathlib.Path:
    """Returns the path, if nothing but an earlier page of photos would be overwritten."""
    path = paths.expanded(file)
    require(path.parent.is_dir(), f"there is no folder {path.parent}")
    require(
        path.suffix.lower() in (".html", ".htm"), f"a report's name ends in .html, not {file!r}"
    )
    is_free = not path.exists() or (path.is_file() and _MARK.encode() in path.read_bytes())
    require(is_free, f"{path} exists and is not a report of audit or evaluate")
    return path


def write(path: pathlib.Path, page: Page) -> None:
    parts = [_MARK, f"<h1>{html.escape(page.title)}</h1>", *page.parts]
    paths.replace(path, document.page(page.title, parts, _STYLE).encode())


def _figure(card: Card) -> str:
    path = card.picture if isinstance(card.picture, str) else ""
    heading, remark, place = (html.escape(printable(x)) for x in (card.heading, card.remark, path))
    name = html.escape(printable("/".join(pathlib.PurePath(path).parts[-2:])))
    shown = "<span>no picture</span>"
    if card.picture is not None and getattr(card.picture, "ndim", 0) != 1:  # Not a feature vector.
        with contextlib.suppress(UserError):
            image, file = pictures.decode(card.picture).copy(), io.BytesIO()
            image.thumbnail((_SIDE, _SIDE))
            image.info = {}
            image.save(file, "JPEG", quality=80)
            data = base64.b64encode(file.getvalue()).decode()
            shown = f'<img alt="{heading}" src="data:image/jpeg;base64,{data}">'
    caption = f"<figcaption><b>{heading}</b><br>{remark}<small>{name}</small></figcaption>"
    return f'<figure title="{place}">{shown}{caption}</figure>'
