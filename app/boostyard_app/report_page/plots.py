"""Plots as inline SVG. They hold only numbers and fixed words, since SVG text cannot wrap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self
from xml.etree.ElementTree import Element

from boostyard_app.report_page.markup import Content, element, explanation

Point = tuple[float, float]

WIDTH, HEIGHT = 400, 290
LEFT, RIGHT, TOP, BOTTOM = 70, 376, 10, 246
ROW_WIDTH, ROW_HEIGHT, ROW_MARGIN = 180, 16, 5
MOST_STEPS = 5
MOST_TICK_CHARACTERS = 8


@dataclass(frozen=True)
class Axis:
    """A range of values that is never empty."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float | None]) -> Self:
        """Return the range of the finite values, widened if they are all but equal."""
        finite = [value for value in values if value is not None and math.isfinite(value)]
        low, high = min(finite, default=0), max(finite, default=1)
        if math.isclose(low, high, abs_tol=1e-300):
            margin = max(abs(low), 1e-290) / 10 if low else 1
            return cls(low - margin, high + margin)
        return cls(low, high)

    def padded(self) -> "Axis":
        margin = (self.high - self.low) / 25
        return Axis(self.low - margin, self.high + margin)

    def place(self, value: float, start: float, end: float) -> float:
        """Return where `value` lies, if the axis is drawn from `start` to `end`."""
        return start + (value - self.low) / (self.high - self.low) * (end - start)

    def ticks(self) -> list[tuple[float, str]]:
        """Return round values within the range, and labels with enough digits to differ."""
        least = (self.high - self.low) / MOST_STEPS
        power = math.floor(math.log10(least))
        step = next(size for n in (1, 2, 5, 10) if (size := n * 10.0**power) >= least * 0.999)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        largest = max(abs(self.low), abs(self.high))
        unit, suffix = (1e6, "M") if 1e6 <= largest < 1e10 else (1, "")
        if 1e-3 <= largest < 1e10:
            form = f",.{max(0, -math.floor(math.log10(step / unit) + 1e-9))}f"
        else:
            form = f".{math.floor(math.log10(largest)) - power + 1}g"
        values = (n * step for n in range(first, last + 1))
        return [(value, f"{value / unit:{form}}{suffix}" if value else "0") for value in values]

    def labelled(self, title: str) -> tuple[str, list[tuple[float, str]]]:
        """Return the axis's title and ticks.

        The labels of a narrow range far from 0 would not fit, so they count from the first tick.
        """
        ticks = self.ticks()
        fit = all(len(label) <= MOST_TICK_CHARACTERS for _, label in ticks)
        if fit or self.low <= 0 <= self.high:
            return title, ticks
        origin, origin_label = ticks[0]
        offsets = Axis(self.low - origin, self.high - origin).ticks()
        return f"{title}, above {origin_label}", [(origin + at, label) for at, label in offsets]


SHARES = Axis(0, 1)


class Plot:
    """Two axes with a grid, on which lines, dots and bars are drawn."""

    def __init__(self, x: Axis, x_title: str, y: Axis, y_title: str) -> None:
        self.x, self.y = x, y
        self.shapes: list[Element] = []
        (x_title, x_ticks), (y_title, y_ticks) = x.labelled(x_title), y.labelled(y_title)
        for value, label in x_ticks:
            self.line([(value, y.low), (value, y.high)], "grid")
            self._text(label, x=x.place(value, LEFT, RIGHT), y=BOTTOM + 16)
        for value, label in y_ticks:
            self.line([(x.low, value), (x.high, value)], "grid")
            self._text(label, x=LEFT - 6, y=y.place(value, BOTTOM, TOP) + 4, class_="end")
        self.line([(x.low, y.high), (x.low, y.low), (x.high, y.low)], "axis")
        self._text(x_title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 8)
        self._text(y_title, transform=f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)")

    def line(self, points: Sequence[Point], style: str = "curve") -> None:
        if len(points) == 1:
            return self.dots(points)
        # Neighbours that land on one spot are drawn once, which keeps a long curve small.
        places = (f"{x:.1f},{y:.1f}" for x, y in map(self._place, points))
        spots = (spot for spot, _ in groupby(places))
        return self.shapes.append(element("polyline", points=" ".join(spots), class_=style))

    def dots(self, points: Sequence[Point], style: str = "dot") -> None:
        for x, y in map(self._place, points):
            self.shapes.append(element("circle", cx=x, cy=y, r=3.5, class_=style))

    def bar(self, low: float, high: float, height: float) -> None:
        (left, top), (right, _) = self._place((low, height)), self._place((high, 0))
        size = {"width": max(right - left, 1), "height": BOTTOM - top}
        self.shapes.append(element("rect", x=left, y=top, **size, class_="bar"))

    def figure(self, title: str, *caption: Content) -> Element:
        box = f"0 0 {WIDTH} {HEIGHT}"
        drawing = element("svg", self.shapes, viewBox=box, role="img", aria_label=title)
        text = element("figcaption", explanation(caption))
        return element("figure", element("h3", title), drawing, text)

    def _place(self, point: Point) -> Point:
        return self.x.place(point[0], LEFT, RIGHT), self.y.place(point[1], BOTTOM, TOP)

    def _text(self, text: str, **attributes: str | float) -> None:
        self.shapes.append(element("text", text, **attributes))


def row_interval(
    axis: Axis, value: float | None, low: float | None, high: float | None, mark: float | None
) -> Element:
    """Draw a value and its interval for one row of a table, with a dashed line at `mark`."""
    middle, shapes = ROW_HEIGHT / 2, []

    def place(value: float) -> float:
        return axis.place(value, ROW_MARGIN, ROW_WIDTH - ROW_MARGIN)

    if mark is not None:
        x = place(mark)
        shapes.append(element("line", x1=x, x2=x, y1=-8, y2=ROW_HEIGHT + 8, class_="guide"))
    if low is not None and high is not None:
        ends = {"x1": place(low), "x2": place(high)}
        shapes.append(element("line", **ends, y1=middle, y2=middle, class_="curve"))
    if value is not None:
        shapes.append(element("circle", cx=place(value), cy=middle, r=3.5, class_="dot"))
    return _row_drawing(shapes)


def row_bar(value: float, largest: float, style: str = "") -> Element:
    """Draw a bar for one row of a table. A value of `largest` fills the cell."""
    width = min(value / largest, 1) * ROW_WIDTH if value > 0 else 0
    return _row_drawing(element("rect", y=2, width=width, height=12, class_=f"bar {style}"))


def _row_drawing(shapes: Content) -> Element:
    return element("svg", shapes, width=ROW_WIDTH, height=ROW_HEIGHT, aria_hidden="true")
