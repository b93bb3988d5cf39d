"""The docs cover every error code, field and setting, and their links and examples work."""

import re
from pathlib import Path

import pytest

import boostyard
from boostyard.specs import ANY_SPEC
from boostyard_app.common.settings import Settings
from tests.promises import source_codes

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
DOCS = "\n".join(page.read_text() for page in PAGES)


def test_the_page_of_codes_lists_exactly_the_codes_of_the_source():
    listed = {code for codes, *_ in rows_of_codes() for code in re.findall(r"`(\w+)`", codes)}
    assert listed == source_codes.visible_codes()


def test_no_row_of_the_page_of_codes_has_an_empty_cell():
    assert [row for row in rows_of_codes() if not all(row)] == []


def rows_of_codes():
    """Return the cells of each row on the page of codes that starts with a code."""
    lines = (ROOT / "docs/reference/codes.md").read_text().splitlines()
    rows = [line.split("|")[1:-1] for line in lines if line.startswith("| `")]
    return [[cell.strip() for cell in row] for row in rows]


def test_every_field_and_setting_is_documented():
    specs = [getattr(boostyard, name) for name in boostyard.__all__ if name.endswith("Spec")]
    names = [field for spec in specs for field in spec.model_fields]
    names += [name.upper() for name in Settings.model_fields]
    assert [name for name in names if not re.search(rf"[`.?&]{name}[`.=]", DOCS)] == []


@pytest.mark.parametrize(
    "name",
    [
        "jobs",
        "data",
        "formats",
        "validation",
        "presets",
        "tune",
        "decisions",
        "predict",
        "evaluate",
    ],
)
def test_the_specs_on_a_page_are_valid(name):
    examples = blocks(f"docs/reference/{name}.md", "json")
    assert examples
    for example in examples:
        # The pages shorten ids to an ellipsis.
        spec = ANY_SPEC.validate_json(example.replace("…", "0" * 20))
        assert spec.submission_problems() == {}


def test_every_relative_link_and_anchor_exists():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(linked), f"{page.name}: {target}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    # GitHub leaves a heading's punctuation out of its anchor.
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def blocks(page, language):
    """Return the page's code blocks that are written in `language`."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
