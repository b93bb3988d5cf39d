"""The report's page, as Chromium shows it."""

import re

import pytest

from boostyard_app.report_page.page import render
from tests.app.dashboard.conftest import browser  # noqa: F401
from tests.app.report_page import reports
from tests.app.report_page.reports import estimate

PHONE, PAPER = 360, 680
"""Widths in CSS pixels. `PAPER` is A4 less the page's margins."""
TAGS = "[...document.querySelectorAll('*')].map(e => [e.tagName, e.getAttributeNames()].join())"
STRAY_SHAPES = """[...document.querySelectorAll('figure svg')].filter(svg => {
    const drawn = svg.getBBox(), box = svg.viewBox.baseVal, slack = 6;
    return drawn.x < -slack || drawn.y < -slack
        || drawn.x + drawn.width > box.width + slack || drawn.y + drawn.height > box.height + slack;
}).map(svg => svg.ariaLabel)"""


@pytest.fixture(scope="module")
def show(browser, tmp_path_factory):  # noqa: F811
    """A function that opens a report from a file. It fails on any request or console message."""
    file, faults = tmp_path_factory.mktemp("page") / "report.html", []
    with browser.new_context() as context:
        context.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))
        context.on("console", lambda message: faults.append(message.text))
        page = context.new_page()

        def open_report(report):
            file.write_text(render(report), encoding="utf-8")
            page.emulate_media(media="screen")
            page.set_viewport_size({"width": 1000, "height": 800})
            page.goto(file.as_uri())
            assert not faults
            return page

        yield open_report


def section(page, title):
    return page.locator(f'section[aria-label="{title}"]')


def rows(page, title):
    """Return the text of each cell of each row in a section's tables."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return section(page, title).locator("tbody tr").evaluate_all(read)


def test_the_sections_start_with_the_warnings_and_say_what_the_figures_mean(show):
    page = show(reports.binary("yes"))

    assert page.locator("h2").all_inner_texts() == [
        *("Warnings", "What was evaluated", "Metrics", "Comparison", "Confusion matrix"),
        *("Probabilities", "Thresholds", "Slices", "Feature importance", "Drift", "Notes"),
    ]
    headline = page.locator(".headline").inner_text()
    assert "auc is 0.8000 (95% interval: 0.7000 to 0.9000)" in headline
    assert "better than a constant guess" in headline
    assert "within noise of the model" in headline
    assert rows(page, "Comparison") == [
        ["auc", "Within noise", "0.8000", "0.7900", "+0.01000", "-0.01000 to +0.03000"]
    ]
    assert rows(page, "Confusion matrix") == [
        ["no", "50", "10", "83.3%"],
        ["yes", "20", "20", "50.0%"],
        ["Precision", "71.4%", "66.7%", ""],
    ]
    assert rows(page, "Drift")[0][:3] == ["yes", "0.300", "Large shift"]
    assert page.locator("script, link, img, a").count() == 0


@pytest.mark.parametrize(
    ("low", "high", "higher_is_better", "verdict"),
    [
        (0.1, 0.2, True, "Better"),
        (0.1, 0.2, False, "Worse"),
        (-0.2, -0.1, True, "Worse"),
        (-0.2, -0.1, False, "Better"),
        (-0.1, 0.2, True, "Within noise"),
        (0, 0, False, "Within noise"),
        (None, None, True, "\N{EN DASH}"),
    ],
)
def test_a_verdict_follows_the_interval_and_the_direction(
    show, low, high, higher_is_better, verdict
):
    page = show(
        reports.binary(
            metrics={"auc": estimate(low, low, high, 0, higher_is_better)},
            comparison={"auc": {"difference": low, "low": low, "high": high}},
        )
    )
    assert (rows(page, "Metrics")[0][-1], rows(page, "Comparison")[0][1]) == (verdict, verdict)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("<script>alert(1)</script>", None),
        ("</style></title><img src=x><!--", None),
        ("\" onmouseover='x' &amp; \\", None),
        ("a\x00b\x1b[2J\r\n", r"a\x00b\x1b[2J\r\n"),
        ("\u202egnp.exe", r"\u202egnp.exe"),
        ("שלום 日本 🙂", None),
    ],
)
def test_names_and_values_stay_text(show, text, shown):
    plain = show(reports.binary("PLAIN"))
    tags, words = plain.evaluate(TAGS), plain.locator("main").text_content()

    page = show(reports.binary(text))

    assert page.evaluate(TAGS) == tags
    assert page.locator("main").text_content() == words.replace("PLAIN", shown or text)


def test_a_very_long_name_keeps_its_ends_and_is_whole_in_its_tooltip(show):
    text = f'start"><b>{"x" * 5000}end'
    shown = section(show(reports.binary(text)), "Drift").locator("bdi")

    assert re.fullmatch(r'start"><b>x{50}…x{57}end', shown.inner_text())
    assert shown.get_attribute("title") == text


@pytest.mark.parametrize(
    "report",
    [
        reports.binary("W" * 500),
        reports.multiclass([f"{'long name ' * 9}{n}" for n in range(12)]),
        reports.multiclass([f"cl{n}" for n in range(12)]),
        reports.regression(-1.234e30, 1e29),
    ],
    ids=["long names", "long classes", "short classes", "huge numbers"],
)
def test_the_page_fits_a_phone_and_paper(show, report):
    page = show(report)
    for media, width in (("screen", PHONE), ("print", PAPER)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, media


@pytest.mark.parametrize(
    ("centre", "spread"),
    [(0, 0), (7, 0), (0, 1e-30), (1, 1e-8), (-5e6, 4e6), (1.7e9, 100), (0, 3e38), (2e-4, 1e-9)],
)
def test_plots_have_distinct_ticks_within_their_frames_at_any_scale(show, centre, spread):
    page = show(reports.regression(centre, spread))

    assert page.evaluate(STRAY_SHAPES) == []
    ticks = page.locator("figure svg").last.locator("text.end").all_text_contents()
    assert len(set(ticks)) == len(ticks) >= 2
    assert rows(page, "Quantile coverage") == [["0.9", "90.0%", "80.0%", "-10.0"]]


def test_undefined_figures_are_dashes(show):
    undefined = {"auc": estimate(None)}
    page = show(
        reports.binary(
            metrics=undefined,
            comparison={"auc": {"difference": None, "low": None, "high": None}},
            confusion={"classes": [False, True], "counts": [[100, 0], [0, 0]]},
            slices={"x": [{"value": None, "rows": 100, "metrics": undefined}], "empty": []},
            importance={"x": 0},
        )
    )

    assert rows(page, "Metrics")[0][1:] == ["\N{EN DASH}"] * 4
    assert rows(page, "Confusion matrix")[1] == ["true", "0", "0", "\N{EN DASH}"]
    assert not re.search(r"\b(None|nan|inf)\b", page.content())


def test_a_thousand_classes_are_listed_worst_first_instead_of_drawn(show):
    page = show(reports.multiclass([f"c{n}" for n in range(1000)]))

    listed = rows(page, "Confusion matrix")
    assert listed[0] == ["c999", "10,999", "90.9%", "90.9%"]
    assert listed[1000] == ["c999", "c0", "999", "9.1%"]
    assert page.locator("tbody tr:visible").count() < 50


@pytest.mark.parametrize(
    ("features", "printed"), [(200, 200), (201, 20), pytest.param(5000, 20, marks=pytest.mark.slow)]
)
def test_a_long_table_is_folded_and_only_a_huge_one_stays_so_on_paper(show, features, printed):
    page = show(reports.report(importance={f"f{n}": 1 / (n + 1) for n in range(features)}))
    table = section(page, "Feature importance")

    def visible_rows():
        return table.locator("tbody tr").evaluate_all(
            "rows => rows.filter(row => row.checkVisibility()).length"
        )

    assert visible_rows() == 20
    page.emulate_media(media="print")
    assert visible_rows() == printed
    table.locator("summary").click()
    assert visible_rows() == features
