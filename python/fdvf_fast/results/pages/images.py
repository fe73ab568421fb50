"""Charts become images here, whatever the user's matplotlib settings are."""

import io
import warnings

import matplotlib.style
from matplotlib.figure import Figure

from fdvf_fast.results.pages.charts import Chart
from fdvf_fast.results.words.markup import Html, tag

# Text stays text, which a browser can set in any script; the salt makes the bytes repeatable.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "fdvf_fast", "savefig.dpi": 200}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def image(chart: Chart, image_format: str) -> bytes:
    """Draws a chart in the format "svg", "png" or "pdf"."""
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if image_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib .* does not support")
        figure = Figure(figsize=chart.size, layout="constrained")
        chart.draw(figure.add_subplot())
        metadata = _NO_METADATA if image_format == "svg" else None
        figure.savefig(buffer, format=image_format, metadata=metadata)
    return buffer.getvalue()


def inline_figure(chart: Chart, caption: str) -> Html:
    svg = image(chart, "svg").decode()
    drawing = tag("div", Html(svg[svg.index("<svg") :]), role="img", aria_label=chart.title)
    return tag("figure", drawing, tag("figcaption", caption))
