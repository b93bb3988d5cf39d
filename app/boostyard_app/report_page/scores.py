"""The sections on metrics: over all the rows, against another model, and by slice."""

from xml.etree.ElementTree import Element

from boostyard.reports import Estimate, Report, Slice
from boostyard_app.report_page.glossary import meaning_of
from boostyard_app.report_page.markup import (
    Content,
    element,
    explanation,
    long_table,
    name,
    section,
    table,
)
from boostyard_app.report_page.numbers import UNDEFINED, interval, number
from boostyard_app.report_page.plots import Axis, row_interval

OTHER_SLICE_METRICS = 2
VERDICTS = {True: ("Better", "good"), False: ("Worse", "bad")}


def metrics(report: Report) -> Element:
    rows = [
        (
            name(metric),
            element("strong", number(estimate.value)),
            interval(estimate.low, estimate.high),
            number(estimate.baseline),
            "Higher" if estimate.higher_is_better else "Lower",
            element("span", meaning_of(metric, report.task), class_="quiet"),
        )
        for metric, estimate in report.metrics.items()
    ]
    headings = ("Metric", "Value", "95% interval", "Baseline", "Better", "Meaning")
    return section(
        "Metrics",
        explanation(
            "The interval shows how far the value could move on another sample of the same kind "
            "of data. It does not allow for the data changing. The baseline is the score of a "
            f"constant guess, which a useful model beats. {UNDEFINED} means undefined."
        ),
        table(headings, rows, "word number number number word text"),
    )


def comparison(report: Report) -> Element | None:
    if not report.comparison:
        return None
    rows = []
    for metric, change in report.comparison.items():
        estimate = report.metrics.get(metric)
        rows.append(
            (
                name(metric),
                element("strong", number(change.difference, signed=True)),
                interval(change.low, change.high, signed=True),
                _verdict(estimate, change.low, change.high, 0, "No clear difference"),
            )
        )
    headings = ("Metric", "Difference", "95% interval", "This model is")
    return section(
        "Comparison",
        explanation(
            "This model's score minus that of ",
            name(report.compare_to),
            ", on the same rows. A model is called better or worse only where the interval "
            "excludes 0.",
        ),
        table(headings, rows, "word number number word"),
    )


def _verdict(
    estimate: Estimate | None, low: float | None, high: float | None, mark: float, unclear: str
) -> Content:
    """Say whether an interval lies wholly on the better or the worse side of `mark`."""
    if estimate is None or low is None or high is None:
        return UNDEFINED
    if low <= mark <= high:
        return element("span", unclear, class_="quiet")
    word, tone = VERDICTS[(low > mark) == estimate.higher_is_better]
    return element("strong", word, class_=tone)


def slices(report: Report) -> Element | None:
    if not report.slices:
        return None
    return section(
        "Slices",
        explanation(
            "The rows are grouped by their value in a column, and the groups are listed from the "
            "worst ",
            name(report.main_metric),
            " to the best. The dashed line is the score of all the rows. A wide interval means "
            "that the group is too small to judge.",
        ),
        (
            (element("h3", "By ", name(column)), _slice_table(report, groups))
            for column, groups in report.slices.items()
        ),
    )


def _slice_table(report: Report, groups: list[Slice]) -> Content:
    if not groups:
        return explanation("There are no groups to show.")
    main = report.main_metric
    overall = report.metrics[main].value if main in report.metrics else None
    others = [metric for metric in groups[0].metrics if metric != main][:OTHER_SLICE_METRICS]
    undefined = Estimate(value=None, low=None, high=None, baseline=None, higher_is_better=True)
    estimates = [group.metrics.get(main, undefined) for group in groups]
    axis = Axis.around([overall, *(end for e in estimates for end in (e.low, e.value, e.high))])
    rows = [
        (
            name(group.value),
            f"{group.rows:,}",
            element("strong", number(estimate.value)),
            interval(estimate.low, estimate.high),
            row_interval(axis, estimate.value, estimate.low, estimate.high, overall),
            number(estimate.baseline),
            *(number(group.metrics.get(metric, undefined).value) for metric in others),
        )
        for group, estimate in zip(groups, estimates, strict=True)
    ]
    headings = ("Value", "Rows", main, "95% interval", "", "Baseline", *others)
    return long_table(
        headings, rows, "text number number number plot number" + " number" * len(others)
    )
