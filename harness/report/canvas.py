"""One matplotlib chart as inline SVG, sized so that its text is legible on a phone."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup, escape
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.report.scales import Scale

_WIDTH, _HEIGHT = 360, 270
_INK, _GRID, _BAND = "#444c56", "#e3e6ea", "#eef2f6"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b8479b", "#c99700", "#22272e", "#45a9e0", "#7a4bd1", "#8c564b")
# Outlines that both matplotlib and the page's legend can draw. 9 colours and 7 shapes give 63 different pairs.
_SHAPES = (
    ((-0.4, -1), (0.4, -1), (1, -0.4), (1, 0.4), (0.4, 1), (-0.4, 1), (-1, 0.4), (-1, -0.4)),
    ((-1, -0.9), (1, -0.9), (0, 1)),
    ((-1, -1), (1, -1), (1, 1), (-1, 1)),
    ((0, -1), (1, 0), (0, 1), (-1, 0)),
    ((-1, 0.9), (1, 0.9), (0, -1)),
    ((-1, -1), (1, -1), (0.25, 0), (1, 1), (-1, 1), (-0.25, 0)),
    ((-0.9, -1), (1, 0), (-0.9, 1)),
)


@dataclass(frozen=True)
class Pen:
    """How one strategy looks, in every chart and legend."""

    number: int
    label: str

    @property
    def colour(self) -> str:
        return _COLOURS[self.number % len(_COLOURS)]

    @property
    def shape(self) -> Sequence[tuple[float, float]]:
        return _SHAPES[self.number % len(_SHAPES)]


class Canvas:
    def __init__(self, x: Scale, y: Scale) -> None:
        self.x, self.y = x, y
        self._marks: list[tuple[Pen, str]] = []
        # At 72 dpi a point is one unit of the SVG. The margins are fixed because measuring text is slow.
        self._figure = Figure(figsize=(_WIDTH / 72, _HEIGHT / 72), dpi=72, frameon=False)
        self._axes = axes = self._figure.add_axes((0.15, 0.16, 0.81, 0.75), xlim=x.limits, ylim=y.limits)
        # matplotlib's own ticks would take most of the time.
        axes.set_axis_off()
        grid = [(at, end) for at in x.ticks for end in (*y.limits, math.nan)]
        grid += [(end, at) for at in y.ticks if not y.zero_band or at > y.zero_band[1] for end in (*x.limits, math.nan)]
        axes.add_artist(Line2D(*zip(*grid, strict=True), color=_GRID, linewidth=1, zorder=0.5))
        for at, label in x.ticks.items():
            self._text(0.15 + 0.81 * _share(at, x), 0.105, label, "center")
        for at, label in y.ticks.items():
            self._text(0.138, 0.145 + 0.75 * _share(at, y), label, "right")
        self._text(0.555, 0.025, x.title, "center")
        self._text(0.005, 0.95, y.title, "left")
        if y.zero_band:
            axes.axhspan(*y.zero_band, color=_BAND, linewidth=0, zorder=0)
        if x.zero_band:
            axes.axvspan(*x.zero_band, color=_BAND, linewidth=0, zorder=0)

    def _text(self, across: float, up: float, text: str, align: str) -> None:
        text = "".join(letter if letter.isprintable() else " " for letter in text)
        self._figure.text(across, up, text, ha=align, size=11.5, color=_INK, parse_math=False, usetex=False)

    def draw(self, pen: Pen, xs: Sequence[float], ys: Sequence[float], tip: str = "", **style: Any) -> None:
        """A line with the pen's marks, through places on the scales. `style` is that of a matplotlib line."""
        usual: dict[str, Any] = {"markersize": 6, "markeredgewidth": 0, "linewidth": 1.4}
        style = usual | {"marker": [*pen.shape, pen.shape[0]]} | style
        self._axes.add_artist(Line2D(xs, ys, color=pen.colour, gid=f"mark{len(self._marks)}", **style))
        self._marks.append((pen, f"{pen.label}: {tip}" if tip else pen.label))

    def shade(self, spans: Sequence[tuple[float, float]], colour: str) -> None:
        """The outline keeps a span of no length visible."""
        low, high = self.y.limits
        ranges = [(start, end - start) for start, end in spans]
        self._axes.broken_barh(ranges, (low, high - low), facecolor=(colour, 0.14), edgecolor=(colour, 0.5), zorder=0.7)

    def svg(self, name: str) -> Markup:
        """`name` salts the ids, so it must be unique in the page."""
        out = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            FigureCanvasSVG(self._figure).print_svg(out, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        # Text has its `<` escaped, so patterns that start with one match only matplotlib's own tags.
        body = out.getvalue().partition("</defs>")[2]
        body = re.sub(r"<(?:path|use|rect) [^>]*>", lambda tag: _shorten(tag[0]), body)
        body = re.sub(r"<text [^>]*>", lambda tag: re.sub(r'font[\w-]*: [^;"]*;? ?', "", tag[0]), body)
        body = re.sub(r'<g id="(?:mark(\d+)|[^"]*)">', self._group, re.sub(r">\s+<", "><", body))
        label = escape(f"{self.y.title} against {self.x.title}")
        return Markup(f'<svg class="chart" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{body}')

    def _group(self, tag: re.Match[str]) -> str:
        """Drop the ids that every chart would repeat; give marks a class to pick them by, and a tooltip."""
        if tag[1] is None:
            return "<g>"
        pen, tip = self._marks[int(tag[1])]
        return f'<g class="pen pen{pen.number}"><title>{escape(tip)}</title>'


def _share(at: float, scale: Scale) -> float:
    return (at - scale.limits[0]) / (scale.limits[1] - scale.limits[0])


def _shorten(tag: str) -> str:
    return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d+", r"\1", tag))
