"""The sections on a classifier's mistakes, probabilities and thresholds."""

import heapq
import string
from xml.etree.ElementTree import Element

from boostyard.report_text import count, number, percent, ratio
from boostyard.reports import Bin, Confusion, PrecisionRecall, Report, Roc
from boostyard_app.report_page.markup import (
    ROWS_SHOWN,
    Content,
    element,
    explanation,
    long_table,
    name,
    section,
    table,
)
from boostyard_app.report_page.plots import SHARES, Axis, Plot, Point

MOST_MATRIX_CHARACTERS = 104
"""A wider matrix does not fit on a sheet of paper. This is 12 classes, if the counts are small."""
MOST_HEADING_CHARACTERS = 50
"""If the classes' names are longer than this in all, the matrix's columns get letters."""


def confusion(report: Report) -> Element | None:
    matrix = report.confusion
    if not matrix or not matrix.classes:
        return None
    weights = " Counts are sums of weights." if report.weight else ""
    text = explanation(
        "Recall is the share of a class's rows that the model found. Precision is the share of "
        f"the rows predicted as a class that belong to it.{weights}"
    )
    cell = max(len("100.0%"), len(count(max(map(max, matrix.counts))))) + 2
    fits = (len(matrix.classes) + 1) * cell <= MOST_MATRIX_CHARACTERS
    return section("Confusion matrix", text, _matrix(matrix) if fits else _many_classes(matrix))


def _predicted_totals(matrix: Confusion) -> list[float]:
    return [sum(column) for column in zip(*matrix.counts, strict=True)]


def _matrix(matrix: Confusion) -> Element:
    size = len(matrix.classes)
    has_letters = sum(len(str(class_)) for class_ in matrix.classes) > MOST_HEADING_CHARACTERS
    letters = string.ascii_uppercase[:size]
    headings: list[Content] = [*letters] if has_letters else [*map(name, matrix.classes)]
    head = [
        element("tr", element("td"), element("th", "Predicted class", colspan=size), element("td")),
        element(
            "tr",
            element("th", "True class", scope="col", class_="text"),
            (element("th", heading, scope="col") for heading in [*headings, "Recall"]),
        ),
    ]
    rows = []
    for true, (class_, counts) in enumerate(zip(matrix.classes, matrix.counts, strict=True)):
        total, letter = sum(counts), f"{letters[true]}: " if has_letters else None
        cells = [_shaded(value, total, at == true) for at, value in enumerate(counts)]
        recall = element("td", percent(ratio(counts[true], total)))
        heading = element("th", letter, name(class_), scope="row", class_="text")
        rows.append(element("tr", heading, cells, recall))
    precisions = [
        element("td", percent(ratio(matrix.counts[at][at], total)))
        for at, total in enumerate(_predicted_totals(matrix))
    ]
    heading = element("th", "Precision", scope="row", class_="text")
    rows.append(element("tr", heading, precisions, element("td"), class_="totals"))
    style = "matrix dense" if size > 8 else "matrix"
    grid = element("table", element("thead", head), element("tbody", rows), class_=style)
    return element("div", grid, class_="scroller")


def _shaded(value: float, total: float, is_correct: bool) -> Element:
    """Return a cell that is darker the larger its share of the true class is."""
    colour = "37 99 235" if is_correct else "220 80 40"
    shade = 0.5 * (ratio(value, total) or 0)
    return element("td", count(value), style=f"background:rgb({colour}/{shade:.2f})")


def _many_classes(matrix: Confusion) -> Content:
    classes, counts = matrix.classes, matrix.counts
    actual, predicted = [sum(row) for row in counts], _predicted_totals(matrix)
    recalls = [ratio(counts[at][at], total) for at, total in enumerate(actual)]
    by_class = [
        (
            *(name(classes[at]), count(actual[at]), percent(recalls[at])),
            percent(ratio(counts[at][at], predicted[at])),
        )
        for at in sorted(range(len(classes)), key=lambda at: (not actual[at], recalls[at] or 0))
    ]
    mistakes = (
        (value, true, guess)
        for true, row in enumerate(counts)
        for guess, value in enumerate(row)
        if value and guess != true
    )
    commonest = [
        (name(classes[true]), name(classes[guess]), count(value), percent(value / actual[true]))
        for value, true, guess in heapq.nlargest(ROWS_SHOWN, mistakes, key=lambda cell: cell[0])
    ]
    headings = ("True class", "Predicted as", "Count", "Share of the true class")
    return [
        explanation(
            f"A matrix of {len(classes):,} classes is too large to draw. The report's JSON has it."
        ),
        element("h3", "Classes, from the lowest recall"),
        long_table(("Class", "Count", "Recall", "Precision"), by_class, "text" + " number" * 3),
        element("h3", "The most common mistakes"),
        table(headings, commonest, "text text number number") if commonest else explanation("None"),
    ]


def curves(report: Report) -> Element | None:
    figures = []
    if report.roc and report.roc.true_positive_rate:
        figures.append(_roc(report.roc, report))
    if report.precision_recall and report.precision_recall.recall:
        figures.append(_precision_recall(report.precision_recall, report))
    if report.calibration:
        figures.append(_calibration(report.calibration, report))
    return section("Probabilities", element("div", figures, class_="figures")) if figures else None


def _outcomes(report: Report) -> tuple[float, float, float, float] | None:
    """Return the true negatives, false positives, false negatives and true positives."""
    if report.task != "binary" or not report.confusion or len(report.confusion.counts) != 2:
        return None
    negatives, positives = report.confusion.counts
    return negatives[0], negatives[1], positives[0], positives[1]


def _mark_threshold(plot: Plot, x: float | None, y: float | None) -> str:
    """Mark where the model's threshold lies on a curve, and return a sentence that says so."""
    if x is None or y is None:
        return ""
    plot.dots([(x, y)], "mark")
    return " The ring marks the threshold in use."


def _roc(roc: Roc, report: Report) -> Element:
    plot = Plot(SHARES, "False positive rate", SHARES, "True positive rate (recall)")
    plot.line([(0, 0), (1, 1)], "guide")
    plot.line(list(zip(roc.false_positive_rate, roc.true_positive_rate, strict=True)))
    tn, fp, fn, tp = _outcomes(report) or (0, 0, 0, 0)
    mark = _mark_threshold(plot, ratio(fp, fp + tn), ratio(tp, tp + fn))
    return plot.figure(
        "ROC curve",
        "As the threshold falls, more rows of ",
        name(roc.positive_class),
        f" are found, and more false alarms are raised. The dashed line is chance.{mark}",
    )


def _precision_recall(curve: PrecisionRecall, report: Report) -> Element:
    plot = Plot(SHARES, "Recall", SHARES, "Precision")
    tn, fp, fn, tp = _outcomes(report) or (0, 0, 0, 0)
    chance = ""
    if (rate := ratio(tp + fn, tn + fp + fn + tp)) is not None:
        plot.line([(0, rate), (1, rate)], "guide")
        chance = f" The dashed line is chance, {percent(rate)}."
    plot.line(list(zip(curve.recall, curve.precision, strict=True)))
    mark = _mark_threshold(plot, ratio(tp, tp + fn), ratio(tp, tp + fp))
    return plot.figure(
        "Precision and recall",
        "How often a row that is called ",
        name(curve.positive_class),
        f" is one, against the share of them that are found.{chance}{mark}",
    )


def _calibration(bins: list[Bin], report: Report) -> Element:
    points: list[Point] = [(bin_.predicted, bin_.observed) for bin_ in bins]
    # The probabilities of a rare event would otherwise crowd into one corner.
    largest = max(max(point) for point in points)
    axis = Axis(0, largest * 1.1) if 1e-9 < largest < 0.5 else SHARES
    is_binary = report.task == "binary"
    titles = (
        ("Predicted probability", "Share that were positive")
        if is_binary
        else ("Probability of the predicted class", "Share that were right")
    )
    plot = Plot(axis, titles[0], axis, titles[1])
    plot.line([(0, 0), (axis.high, axis.high)], "guide")
    plot.line(points, "curve thin")
    plot.dots(points)
    sizes = [bin_.rows for bin_ in bins]
    return plot.figure(
        "Calibration",
        "Each dot is a group of rows with like probabilities. On the dashed line, a probability "
        "can be taken at its word. Below the line, it is too high. The smallest group has "
        f"{min(sizes):,} of the rows, and the largest {max(sizes):,}.",
    )


def thresholds(report: Report) -> Element | None:
    if not report.thresholds:
        return None
    rows, previous = [], None
    for decision in report.thresholds:
        in_use = decision.threshold == report.threshold
        counts = (
            *(decision.true_positives, decision.false_positives),
            *(decision.false_negatives, decision.true_negatives),
        )
        if counts == previous and not in_use:
            continue
        previous = counts
        cells = [
            f"{decision.threshold:.4g}{' (in use)' if in_use else ''}",
            percent(ratio(counts[0] + counts[1], sum(counts))),
            *(percent(decision.precision), percent(decision.recall), number(decision.f1)),
            *map(count, counts),
        ]
        rows.append([element("strong", cell) if in_use else cell for cell in cells])
    headings = (
        *("Threshold", "Called positive", "Precision", "Recall", "F1"),
        *("True positives", "False positives", "False negatives", "True negatives"),
    )
    return section(
        "Thresholds",
        explanation(
            "What follows from calling a row positive when its probability is above each "
            "threshold. A threshold that is picked from this table will do a little worse on new "
            "rows than it does here. A threshold that changes nothing is left out."
        ),
        table(headings, rows, "word" + " number" * 8),
    )
