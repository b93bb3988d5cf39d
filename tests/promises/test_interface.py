"""The public interface only grows, so that programs keep working with later releases."""

import json

from tests.promises import interface


def test_the_committed_openapi_document_is_the_one_that_is_served(embedded):
    committed = json.loads(interface.OPENAPI_FILE.read_text())
    assert embedded.http.get("/openapi.json").json() == committed, "Run `make interface`"


def test_no_recorded_public_name_has_been_removed():
    assert interface.recorded_names() - interface.names() == set()


def test_every_public_name_is_recorded():
    assert interface.names() - interface.recorded_names() == set(), "Run `make interface`"
