"""The docs cover every error code, field and setting, and their links and examples work."""

import ast
import re
from pathlib import Path

import boostyard
from boostyard_app.common.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
DOCS = "\n".join(page.read_text() for page in PAGES)
RAISERS = re.compile(
    r"(Error|BadCell|Notice|NotFound|Conflict|Unavailable|Unauthorized|Forbidden|TooLarge|OverQuota|field|warn|_notice|raise_first_bad_cell|require)$"
)
NEVER_SHOWN = {
    # These errors end a command, which prints the message and not the code.
    *("bad_host", "cannot_listen", "consumer_stopped", "invalid_setting"),
    *("schema_newer", "schema_outdated", "state_dir_in_use", "worker_replaced"),
    "attempt_over",
}


def codes_in(path):
    """Yield the error and notice codes that a source file passes to calls matching `RAISERS`."""
    for call in ast.walk(ast.parse(path.read_text())):
        if isinstance(call, ast.Call) and RAISERS.search(ast.unparse(call.func)):
            arguments = [*call.args, *(each.value for each in call.keywords)]
            texts = [each.value for each in arguments if isinstance(each, ast.Constant)]
            if len(arguments) > 1 and texts and re.fullmatch(r"[a-z]+(_[a-z]+)+", str(texts[0])):
                yield texts[0]


def test_every_code_is_documented():
    sources = [
        path for folder in ("sdk", "app", "workers") for path in (ROOT / folder).rglob("*.py")
    ]
    codes = {code for path in sources for code in codes_in(path)}
    assert len(codes) > 80
    assert {code for code in codes - NEVER_SHOWN if f"`{code}`" not in DOCS} == set()


def test_every_field_and_setting_is_documented():
    specs = [getattr(boostyard, name) for name in boostyard.__all__ if name.endswith("Spec")]
    names = [field for spec in specs for field in spec.model_fields]
    names += [name.upper() for name in Settings.model_fields]
    assert [name for name in names if not re.search(rf"[`.?&]{name}[`.=]", DOCS)] == []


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
