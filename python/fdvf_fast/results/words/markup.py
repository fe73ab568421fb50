"""In the HTML that this module builds, every string is text unless it was built here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from fdvf_fast.wording import printable


class Html(str):
    """This markup is already safe."""


Content: TypeAlias = str | Iterable["Content"]


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(escape(printable(content)))
    return Html("".join(map(joined, content)))


def tag(element: str, *content: Content, **attributes: str) -> Html:
    """Builds an element from its name and any classes, as in "td.number"."""
    name, *classes = element.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(f' {key.replace("_", "-")}="{joined(v)}"' for key, v in attributes.items())
    return Html(f"<{name}{written}>{joined(content)}</{name}>")
