"""What all charts share: their size, their style, and how they become SVG."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure as Drawing

from vllm_fleet.common.untrusted_values import printable
from vllm_fleet.report.page import Figure
from vllm_fleet.results.find_files import CHART_FOLDER

MAX_SERIES = 12
BEST = "#009E73"
PLAIN = "#56B4E9"
WORSE = "#D55E00"
# In inches. Margins are worked out here, because automatic layout draws twice.
WIDTH = 9.0
LINE = 0.2
CHARACTER = 0.075
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "vllm-fleet",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}


@contextmanager
def our_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's own style would change the bytes.
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser draws the text.
        yield


def as_figure(chart: str, subject: str, caption: str, draw: Callable[[str], Drawing]) -> Figure:
    svg = io.BytesIO()
    canvas: Any = FigureCanvasSVG(draw(f"{caption}: {subject}"))
    # Not savefig, which may draw twice.
    canvas.print_svg(svg, metadata={"Date": None, "Creator": None})
    name = hashlib.sha256(ascii(subject).encode()).hexdigest()[:8]
    return Figure(f"{CHART_FOLDER}/{chart}-{name}.svg", f"{caption}: {subject}", svg.getvalue())


def shortened(text: str, limit: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def blank_canvas(title: str, height: float, left: float, below: float, panels: int = 1) -> tuple[Drawing, list[Axes]]:
    total = 0.45 + height + below
    drawing = Drawing(figsize=(WIDTH, total), dpi=72, facecolor="white")
    drawing.subplots_adjust(left / WIDTH, below / total, 1 - 0.25 / WIDTH, 1 - 0.45 / total, wspace=0.22)
    drawing.text(0.015, 1 - 0.26 / total, shortened(title, 100), size=10, weight="bold")
    return drawing, [drawing.add_subplot(1, panels, panel + 1) for panel in range(panels)]
