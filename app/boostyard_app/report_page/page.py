"""The whole page, and its opening: what was evaluated, and what to know before reading on."""

from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from boostyard.reports import Report
from boostyard_app.report_page import classifiers, features, regressors, scores
from boostyard_app.report_page.markup import Content, element, name, section

STYLE = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
"""The page states its own policy, so that a saved copy keeps it."""
MOST_URIS = 10
TASKS = {
    "binary": "Classification into two classes",
    "multiclass": "Classification into several classes",
    "regression": "Regression",
    "ranking": "Ranking",
    "survival": "Survival analysis",
}


def render(report: Report) -> str:
    """Return a report as an HTML document. A section with nothing to show is left out."""
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=CONTENT_SECURITY_POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"Model evaluation {report.job_id}"),
    )
    SubElement(head, "style").text = STYLE
    sections = (
        *(_warnings, _subject, scores.metrics, scores.comparison),
        *(classifiers.confusion, classifiers.curves, classifiers.thresholds),
        *(regressors.residuals, regressors.coverage),
        *(scores.slices, features.importance, features.drift, _notes),
    )
    main = element(
        "main",
        element("h1", "Model evaluation"),
        scores.headline(report),
        (build(report) for build in sections),
        element("footer", f"Made by Boostyard, in job {report.job_id}.", class_="quiet"),
    )
    document = element("html", head, element("body", main), lang="en")
    return f"<!doctype html>\n{tostring(document, encoding='unicode', method='html')}\n"


def _warnings(report: Report) -> Element | None:
    items = [
        element("li", warning.message, " ", element("code", warning.code, class_="quiet"))
        for warning in report.warnings
    ]
    return section("Warnings", element("ul", items, class_="warnings")) if items else None


def _notes(report: Report) -> Element | None:
    items = [element("li", note) for note in report.notes]
    return section("Notes", element("ul", items)) if items else None


def _subject(report: Report) -> Element:
    facts: dict[str, Content] = {"Model": _model(report.model, report.model_sha256)}
    if report.compare_to:
        facts["Compared with"] = _model(report.compare_to, report.compare_to_sha256)
    facts["Task"] = f"{TASKS.get(report.task, report.task)} ({report.objective})"
    facts["Data"] = _data(report)
    facts["Rows scored"] = f"{report.rows:,}"
    if report.label:
        facts["Label"] = [element("div", name(column)) for column in report.label]
    facts["Weights"] = (
        ("Each row counts by its value in ", name(report.weight), ".")
        if report.weight
        else "Every row counts equally."
    )
    if report.threshold is not None:
        classes = report.confusion.classes if report.confusion else []
        if classes:
            facts["Positive class"] = name(classes[-1])
        facts["Threshold"] = (
            f"A row is called positive when its probability is above {report.threshold:.6g}."
        )
    pairs = [(element("dt", title), element("dd", fact)) for title, fact in facts.items()]
    return section("What was evaluated", element("dl", pairs))


def _model(reference: str, sha256: str | None) -> Content:
    checksum = element("div", "SHA-256 ", element("code", sha256), class_="quiet")
    return name(reference), checksum if sha256 else None


def _data(report: Report) -> Content:
    lines: list[Content] = [name(uri) for uri in report.data[:MOST_URIS]]
    if len(report.data) > MOST_URIS:
        lines.append(f"and {len(report.data) - MOST_URIS:,} more")
    if report.held_out:
        lines.insert(
            0, ("The rows that the model's job held out, in its set ", name(report.held_out), ":")
        )
    return [element("div", line) for line in lines]
