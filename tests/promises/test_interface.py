"""A program that works with one release works with every later one."""

import json

from tests.promises import interface


def test_the_committed_openapi_document_is_the_one_that_is_served(embedded):
    committed = json.loads(interface.OPENAPI_FILE.read_text())
    assert embedded.http.get("/openapi.json").json() == committed, "Run `make interface`"


def test_no_name_is_ever_taken_away():
    assert interface.recorded_names() - interface.names() == set()


def test_every_name_is_recorded():
    assert interface.names() - interface.recorded_names() == set(), "Run `make interface`"
