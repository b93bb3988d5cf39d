"""Finds the error, warning and event codes in the source, so that a test can check the docs."""

import ast
import re
from pathlib import Path

from boostyard_app.common import value_counts
from boostyard_workers.engine.training.round_decisions import RoundDecision

ROOT = Path(__file__).parents[2]
HELPERS = re.compile(
    r"(\w+\.)*(_?warn|_notice|_failure|_problem_response|raise_first_bad_cell)|require|Invalid\.field"
)
"""The functions that take a code and pass it on to an error or a notice."""

NOT_PASSED_AS_TEXT = {
    *value_counts.PHRASES,
    # A job's last event takes these from its result's `stop_reason`.
    *(each.name.lower() for each in RoundDecision if each > RoundDecision.EVICT),
    # `web/problems.py` names these after the HTTP statuses of Starlette's own errors.
    *("bad_request", "not_found", "method_not_allowed"),
    # This is the outcome of an attempt that ends well.
    "succeeded",
}
INTERNAL = {"attempt_over"}
"""A worker reports this to the database code, which turns it into `reports_lost` or drops it."""


def visible_codes():
    """Return every code that a user can meet."""
    paths = [path for folder in ("sdk", "app", "workers") for path in (ROOT / folder).rglob("*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    classes = _classes_with_a_code([node for node in nodes if isinstance(node, ast.ClassDef)])
    calls = [call for call in _calls(nodes) if _takes_a_code(ast.unparse(call.func), classes)]
    for definition in classes.values():
        calls += [
            call
            for call in _calls(ast.walk(definition))
            if ast.unparse(call.func) == "super().__init__"
        ]
    return ({code for call in calls for code in _code_of(call)} | NOT_PASSED_AS_TEXT) - INTERNAL


def _classes_with_a_code(definitions):
    """Return the definitions of the errors and notices, and of all their subclasses, by name."""
    roots = ("BoostyardError", "BadCell", "Notice", "Problem")
    found = {each.name: each for each in definitions if each.name in roots}
    while subclasses := {
        each.name: each
        for each in definitions
        if each.name not in found
        and any(ast.unparse(base).split(".")[-1] in found for base in each.bases)
    }:
        found |= subclasses
    return found


def _calls(nodes):
    return [node for node in nodes if isinstance(node, ast.Call)]


def _takes_a_code(function, classes):
    return function.split(".")[-1] in classes or HELPERS.fullmatch(function)


def _code_of(call):
    """Return the call's code in a list, which is empty if the code is not written in the call."""
    arguments = [*call.args, *(each.value for each in call.keywords if each.arg == "code")]
    if ast.unparse(call.func) == "Invalid.field":
        arguments = arguments[:1]  # Its second argument is a field's name, which looks like a code.
    texts = [each.value for each in arguments if isinstance(each, ast.Constant)]
    return [text for text in texts if re.fullmatch(r"[a-z]+(_[a-z0-9]+)*", str(text))][:1]
