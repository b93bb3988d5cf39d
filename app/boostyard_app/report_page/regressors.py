"""The sections on a regressor's errors."""

from itertools import pairwise
from xml.etree.ElementTree import Element

from boostyard.report_text import number, percent
from boostyard.reports import Bin, Report, Residuals
from boostyard_app.report_page.markup import element, explanation, section, table
from boostyard_app.report_page.plots import Axis, Plot


def residuals(report: Report) -> Element | None:
    errors = report.residuals
    if errors is None:
        return None
    figures = [
        _histogram(errors, "Sum of weights" if report.weight else "Rows")
        if errors.counts
        else None,
        _by_prediction(errors.by_prediction) if errors.by_prediction else None,
    ]
    levels = [f"{float(level) * 100:g}%" for level in errors.quantiles]
    values = map(number, (errors.mean, errors.std, *errors.quantiles.values()))
    return section(
        "Residuals",
        explanation(
            "A residual is the label minus the prediction, so it is positive where the model "
            "predicted too little. Each percentage is the share of the residuals that lie at or "
            "below the value under it."
        ),
        table(
            ("", "Mean", "Standard deviation", *levels),
            [("Residual", *values)],
            "word" + " number" * (2 + len(levels)),
        ),
        element("div", figures, class_="figures"),
    )


def _histogram(errors: Residuals, unit: str) -> Element:
    x, y = Axis.around(errors.edges).padded(), Axis.around([0, max(errors.counts) * 1.05 or 1])
    plot = Plot(x, "Label minus prediction", y, unit)
    for (low, high), height in zip(pairwise(errors.edges), errors.counts, strict=True):
        plot.bar(low, high, height)
    if x.low <= 0 <= x.high:
        plot.line([(0, y.low), (0, y.high)], "guide")
    return plot.figure(
        "Spread of the residuals",
        "A narrow peak at 0 is best. The outermost bars also hold all that lie beyond them.",
    )


def _by_prediction(bins: list[Bin]) -> Element:
    points = [(bin_.predicted, bin_.observed) for bin_ in bins]
    axis = Axis.around(value for point in points for value in point).padded()
    plot = Plot(axis, "Mean prediction", axis, "Mean label")
    plot.line([(axis.low, axis.low), (axis.high, axis.high)], "guide")
    plot.line(points, "curve thin")
    plot.dots(points)
    return plot.figure(
        "Labels against predictions",
        "Each dot is a group of rows with like predictions. Above the dashed line, the model "
        "predicted too little on average, and below it too much.",
    )


def coverage(report: Report) -> Element | None:
    if report.residuals is None or not report.residuals.coverage:
        return None
    rows = [
        (
            *(f"{level.quantile:g}", percent(level.quantile), percent(level.coverage)),
            f"{(level.coverage - level.quantile) * 100:+.1f}",
        )
        for level in report.residuals.coverage
    ]
    headings = ("Quantile", "Expected", "Observed", "Difference, in points")
    return section(
        "Quantile coverage",
        explanation("The share of the labels that lie at or below each predicted quantile."),
        table(headings, rows, "word number number number"),
    )
