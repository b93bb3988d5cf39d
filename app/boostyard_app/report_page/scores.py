"""The sections on metrics: over all the rows, against another model, and by slice."""

from xml.etree.ElementTree import Element

from boostyard.report_text import (
    UNDEFINED,
    Verdict,
    against_baseline,
    against_other_model,
    baseline_name,
    interval,
    number,
    target_of,
)
from boostyard.reports import Estimate, Report, Slice
from boostyard.spelling import counted
from boostyard_app.report_page.glossary import in_a_sentence, meaning_of
from boostyard_app.report_page.markup import (
    Content,
    element,
    explanation,
    long_table,
    name,
    section,
    table,
)
from boostyard_app.report_page.plots import Axis, row_interval

TONES = {Verdict.BETTER: "good", Verdict.WORSE: "bad", Verdict.OFF_TARGET: "bad"}
RELATIONS = {
    Verdict.BETTER: "better than",
    Verdict.WORSE: "worse than",
    Verdict.UNCLEAR: "within noise of",
}


def headline(report: Report) -> Element | None:
    """Return the page's opening sentences, which judge the main metric."""
    metric = report.main_metric
    main = report.metrics.get(metric)
    if main is None or main.value is None:
        return None
    sentences: list[Content] = [
        f"On {counted(report.rows, 'row')}, the model's {in_a_sentence(metric)} is ",
        element("strong", number(main.value)),
        "." if main.low is None else f" (95% interval: {interval(main.low, main.high)}).",
    ]
    if verdict := against_baseline(metric, main):
        guess = f" a {baseline_name(report.task)}, which scores {number(main.baseline)}."
        sentences += [" That is ", _relation(verdict), guess]
    if verdict := against_other_model(report, metric):
        sentences += [" It is ", _relation(verdict), " the model that it was compared with."]
    return element("p", sentences, class_="headline")


def _relation(verdict: Verdict) -> Element:
    return element("strong", RELATIONS[verdict], class_=TONES.get(verdict, ""))


def _word(verdict: Verdict | None) -> Content:
    if verdict is None:
        return UNDEFINED
    if verdict in TONES:
        return element("strong", verdict.capitalize(), class_=TONES[verdict])
    return element("span", verdict.capitalize(), class_="quiet")


def metrics(report: Report) -> Element:
    rows = [
        (
            _explained(metric, estimate, report.task),
            element("strong", number(estimate.value)),
            interval(estimate.low, estimate.high),
            number(estimate.baseline),
            _word(against_baseline(metric, estimate)),
        )
        for metric, estimate in report.metrics.items()
    ]
    headings = ("Metric", "Value", "95% interval", "Baseline", "The model is")
    return section(
        "Metrics",
        explanation(
            "The interval shows how far the value could be from the model's score on unlimited "
            "rows of the same kind. It does not allow for the data changing. The baseline is the "
            f"score of a {baseline_name(report.task)}, which ignores the features. Within noise "
            "means that the baseline lies inside the interval. "
            f"A dash ({UNDEFINED}) means undefined."
        ),
        element("div", table(headings, rows, "text number number number word"), class_="metrics"),
    )


def _explained(metric: str, estimate: Estimate, task: str) -> Content:
    direction = f" {'Higher' if estimate.higher_is_better else 'Lower'} is better."
    if (target := target_of(metric)) is not None:
        direction = f" The target is {target:g}."
    meaning = element("div", meaning_of(metric, task), direction, class_="meaning")
    return element("strong", metric), meaning


def comparison(report: Report) -> Element | None:
    if not report.comparison:
        return None
    rows = []
    for metric, change in report.comparison.items():
        value = report.metrics[metric].value if metric in report.metrics else None
        other = None if value is None or change.difference is None else value - change.difference
        rows.append(
            (
                metric,
                _word(against_other_model(report, metric)),
                *(number(value), number(other)),
                element("strong", number(change.difference, signed=True)),
                interval(change.low, change.high, signed=True),
            )
        )
    headings = ("Metric", "This model is", "This model", "The other", "Difference", "95% interval")
    return section(
        "Comparison",
        explanation(
            "This model's score minus that of ",
            name(report.compare_to),
            ", on the same rows. Within noise means that the interval includes 0, so these rows "
            "cannot tell which model is better. It does not show that the two are equally good. "
            "Among many metrics, one may seem better or worse by chance.",
        ),
        table(headings, rows, "word word number number number number"),
    )


def slices(report: Report) -> Element | None:
    if not report.slices:
        return None
    return section(
        "Slices",
        explanation(
            "The rows are grouped by their value in a column, and the groups are listed from the "
            "worst ",
            name(in_a_sentence(report.main_metric)),
            " to the best. The dashed line is the score of all the rows. A wide or missing "
            "interval means that the group is too small to judge. Each baseline is that of the "
            "group's own rows, so it shows how hard the group is.",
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
    # There is room for one more metric, and one such as `quantile@0.1` says the least.
    others = [metric for metric in groups[0].metrics if metric != main and "@" not in metric][:1]
    undefined = Estimate(value=None, low=None, high=None, baseline=None, higher_is_better=True)
    estimates = [group.metrics.get(main, undefined) for group in groups]
    axis = Axis.around([overall, *(end for e in estimates for end in (e.low, e.value, e.high))])
    rows: list[tuple[Content, ...]] = [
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
