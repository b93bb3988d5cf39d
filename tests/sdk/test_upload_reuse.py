"""The local files and tables in a spec, which are uploaded once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import polars
import pyarrow as pa
import pytest

from boostyard import ApiError, AsyncClient, BoostyardError, Client, SourceSpec, TrainSpec, TuneSpec
from boostyard.views import SourceVersion
from tests.support.teams import new_member

ROWS = {"x": [1, 2], "y": [0.5, 1.5]}


class Recording(httpx.HTTPTransport):
    """A transport that counts uploads, and passes each request through `change` first."""

    def __init__(self, change=lambda request: request):
        super().__init__()
        self.uploads, self.change = 0, change

    def handle_request(self, request):
        self.uploads += (request.method, request.url.path) == ("POST", "/v1/datasets")
        return super().handle_request(self.change(request))


def submitted(client, source):
    """Submit a job that trains on `source`, and return its stored `data.train`."""
    return client.submit({"data": {"train": source, "label": "y"}}).spec["data"]["train"]


def uris(client):
    return [dataset.uri for dataset in client.datasets()]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("make", [pd.DataFrame, polars.DataFrame, pa.table])
def test_an_equal_table_is_sent_once_and_a_changed_one_again(api, make):
    transport = Recording()
    first, second = (submitted(Client(api.url, transport=transport), make(ROWS)) for _ in "ab")
    assert (first, transport.uploads) == (second, 1)
    changed = submitted(api.client, make(ROWS | {"x": [1, 3]}))
    assert uris(api.client) == [changed, first]


def test_a_file_is_reused_by_both_clients_until_it_changes(api, file):
    async def submit_async():
        async with AsyncClient(api.url) as client:
            job = await client.submit({"data": {"train": file, "label": "y"}})
            return job.spec["data"]["train"]

    first = asyncio.run(submit_async())
    assert first == asyncio.run(submit_async())
    assert first == api.client.upload(file, reuse=True).uri
    file.write_text("x,y\n1,3\n")
    assert submitted(api.client, file) != first


def test_simultaneous_uploads_leave_one_dataset(api, file):
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: submitted(api.client, file), range(4)))
    assert list(found) == uris(api.client)


def test_an_explicit_upload_stays_its_callers_own(api, file):
    own = [api.client.upload(file) for _ in "ab"]
    shared = submitted(api.client, file)
    for dataset in own:
        api.client.delete_dataset(dataset.id)
    assert uris(api.client) == [shared]
    with pytest.raises(ApiError, match="still needs this dataset"):
        api.client.delete_dataset(shared.removeprefix("dataset://"))


def test_projects_share_no_upload(closed, file):
    first, second = (new_member(closed).client.upload(file, reuse=True) for _ in "ab")
    assert first.id != second.id


def test_an_upload_that_is_deleted_before_the_submission_is_sent_again(api):
    doomed = [api.client.upload(pa.table(ROWS), reuse=True)]

    def delete_first(request):
        if request.url.path == "/v1/jobs" and doomed:
            api.client.delete_dataset(doomed.pop().id)
        return request

    uri = submitted(Client(api.url, transport=Recording(delete_first)), pa.table(ROWS).to_reader())
    assert (doomed, uris(api.client)) == ([], [uri])


def test_a_service_that_cannot_look_uploads_up_still_keeps_one(api, file):
    def make_unknown(request):
        request.url = httpx.URL(str(request.url).replace("?idempotency_key=", "?unknown="))
        return request

    transport = Recording(make_unknown)
    found = {submitted(Client(api.url, transport=transport), file) for _ in "ab"}
    assert (list(found), transport.uploads) == (uris(api.client), 2)


def test_a_damaged_upload_is_never_reused(api, file):
    def damage(request):
        if request.method != "POST":
            return request
        body = b"!" + request.read()[1:]
        return httpx.Request("POST", request.url, headers=request.headers, content=body)

    with pytest.raises(BoostyardError, match="arrived damaged"):
        Client(api.url, transport=Recording(damage)).upload(file, reuse=True)
    whole = api.client.upload(file, reuse=True)
    assert whole.sha256 == api.client.upload(file).sha256
    assert whole == api.client.upload(file, reuse=True)


def test_every_kind_of_source_is_taken_in_dicts_and_classes(api, file):
    frame, where = pd.DataFrame(ROWS), [["x", ">", 1]]
    data = {
        "train": [
            SourceSpec(uri=frame, where=where),
            {"uri": file, "sheet": "June"},
            SourceVersion(uri="s3://lake/loans", version="3"),
        ],
        "evals": {"labels": frame, "own": api.client.upload(file, reuse=True)},
        "label": "y",
    }
    space = {"max_depth": {"int": [2, 3]}}
    sweep = {"kind": "tune", "train": {"data": data}, "space": space, "eval_set": "own"}

    specs = [api.client.submit(spec).spec for spec in ({"data": data}, TrainSpec(data=data))]
    specs += [api.client.submit(spec).spec["train"] for spec in (sweep, TuneSpec(**sweep))]

    frame_uri, file_uri = uris(api.client)
    for spec in specs:
        assert spec["data"]["evals"] == {"labels": frame_uri, "own": file_uri}
        assert spec["data"]["train"] == [
            {"uri": frame_uri, "where": where},
            {"uri": file_uri, "sheet": "June"},
            {"uri": "s3://lake/loans", "version": "3"},
        ]
    assert data["train"][1]["uri"] is file


def test_a_model_file_is_uploaded(api, file):
    spec = {"kind": "predict", "model": file, "data": {"input": "s3://lake/rows"}}
    assert [api.client.submit(spec).spec["model"]] == uris(api.client)
    with pytest.raises(BoostyardError, match=r"init_model: .*client\.upload"):
        TrainSpec(data={"train": file}, init_model=file)


@pytest.mark.parametrize(
    ("inside", "kind"),
    [
        ("_delta_log/0.json", "a Delta table"),
        ("metadata/v1.metadata.json", "an Iceberg table"),
        ("day=1/a.csv", "a folder"),
    ],
)
def test_a_folder_gets_its_uri_as_advice(api, tmp_path, inside, kind):
    folder = tmp_path / "loans"
    (folder / inside).parent.mkdir(parents=True)
    (folder / inside).touch()
    with pytest.raises(BoostyardError, match=f"is {kind}, .* {folder.as_uri()}, .*--data-root"):
        submitted(api.client, folder)


def test_text_in_a_spec_never_sends_a_local_file(api, tmp_path):
    (tmp_path / "private.csv").write_text("x,y\n1,2\n")
    before = list(api.client.datasets())
    with pytest.raises(ApiError, match="is not a URI"):
        submitted(api.client, str(tmp_path / "private.csv"))
    assert list(api.client.datasets()) == before


def test_an_absent_file_is_named(api, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no file absent\.csv") as raised:
        api.client.predict("job_1", "absent.csv", tmp_path / "scores.csv")
    assert raised.value.code == "not_a_file"
