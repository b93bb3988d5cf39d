"""The sections on features: which ones the model leans on, and which have moved."""

from xml.etree.ElementTree import Element

from boostyard.report_text import number, percent, ratio
from boostyard.reports import LARGE_PSI, MODERATE_PSI, Report
from boostyard_app.report_page.markup import element, explanation, long_table, name, section
from boostyard_app.report_page.plots import row_bar


def importance(report: Report) -> Element | None:
    if not report.importance:
        return None
    largest, total = max(report.importance.values()), sum(report.importance.values())
    rows = [
        (name(feature), number(value), percent(ratio(value, total)), row_bar(value, largest))
        for feature, value in report.importance.items()
    ]
    return section(
        "Feature importance",
        explanation(
            "How far each feature moves the model's raw score, on average, over a sample of the "
            "rows. It shows what the model leans on, and not what causes the outcome."
        ),
        long_table(("Feature", "Mean absolute SHAP", "Share", ""), rows, "text number number plot"),
    )


def drift(report: Report) -> Element:
    if not report.drift:
        reason = (
            "the model carries no profile of its training data"
            if report.drift is None
            else "no feature could be compared with the training data"
        )
        return section("Drift", explanation(f"Drift was not measured, because {reason}."))
    largest = max(LARGE_PSI, *(moved.psi for moved in report.drift))
    rows = []
    for moved in report.drift:
        word, tone = _reading(moved.psi)
        reading = element("span", word, class_=tone)
        psi = f"{moved.psi:.3f}"
        rows.append((name(moved.feature), psi, reading, row_bar(moved.psi, largest, tone)))
    return section(
        "Drift",
        explanation(
            "The population stability index (PSI) measures how far a feature's values have moved "
            f"from the training data. By the usual reading, under {MODERATE_PSI} is stable, up to "
            f"{LARGE_PSI} is a moderate shift, and more is a large one. Two samples differ a "
            "little by chance, and the usual size of that difference has been subtracted."
        ),
        long_table(("Feature", "PSI", "Reading", ""), rows, "text number word plot"),
    )


def _reading(psi: float) -> tuple[str, str]:
    """Return the usual reading of a PSI, and the CSS class that colours it."""
    if psi < MODERATE_PSI:
        return "Stable", "quiet"
    return ("Moderate shift", "warn") if psi <= LARGE_PSI else ("Large shift", "bad")
