"""A summary holds lines and tables, and sets them for a terminal or a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from fdvf_fast.errors import Notice
from fdvf_fast.results.words.markup import Html, tag
from fdvf_fast.results.words.table import Table
from fdvf_fast.wording import printable

UNRELIABLE = "UNRELIABLE"
_WRAPPER = textwrap.TextWrapper(
    100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
)
# No colour but a translucent one, so that it suits a notebook's light and dark themes.
_NOTEBOOK_STYLE = Html(
    ".fdvf-fast th,.fdvf-fast td{text-align:left!important}"
    ".fdvf-fast .number{text-align:right!important;white-space:nowrap}"
    ".fdvf-fast .flagged td{background:#e69f0033}"
)


class Heading(str):
    """This line stands out, and is never wrapped."""


@dataclass(frozen=True)
class Summary:
    sections: Sequence[Sequence[str | Table]]

    def text(self) -> str:
        return "\n\n".join("\n".join(map(_text, parts)) for parts in self.sections if parts)

    def html(self) -> Html:
        parts = (as_html(part) for section in self.sections for part in section)
        return tag("div.fdvf-fast", tag("style", _NOTEBOOK_STYLE), parts)


class Summarised:
    """A result of this class prints as its summary."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()


def warning(notice: Notice, scope: str = "") -> str:
    kind = UNRELIABLE if notice.unreliable else "Warning"
    return f"{kind}{f' ({scope})' * bool(scope)}: {notice}"


def _text(part: str | Table) -> str:
    if isinstance(part, Table):
        return part.text()
    if isinstance(part, Heading):
        return printable(part)
    return _WRAPPER.fill(printable(part))


def as_html(part: str | Table) -> Html:
    if isinstance(part, Table):
        return part.html()
    return tag("p", tag("strong", part) if isinstance(part, Heading) else part)
