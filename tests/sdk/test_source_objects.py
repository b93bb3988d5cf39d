"""Source objects in specs, in sweeps and on the command line."""

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from boostyard import ApiError, Client, TrainResult, TuneSpec, cli
from boostyard.cli import following, sources
from boostyard.cli.job_commands import show

LOANS = "s3://lake/loans"


@pytest.mark.parametrize(
    ("source", "field", "advice"),
    [
        ({"url": LOANS}, "url", "Did you mean 'uri'?"),
        ({"version": "1"}, "uri", "required"),
        ({"uri": "s3://key:secret@lake/a"}, "uri", "credentials"),
        ({"uri": LOANS, "version": "latest"}, "version", "pattern"),
        ({"uri": LOANS, "version": 1.5}, "version", "string"),
        ({"uri": LOANS, "sheet": ""}, "sheet", "at least 1"),
        ({"uri": LOANS, "where": "a > 1"}, "where", "list"),
        ({"uri": LOANS, "where": [["a", ">", 1]] * 101}, "where", "at most 100"),
        ({"uri": LOANS, "where": [["a", "=", 1]]}, "where.0", "operator for 'a'"),
        ({"uri": LOANS, "where": [["a", "==", None]]}, "where.0", "use 'is null'"),
        ({"uri": LOANS, "where": [["a", "==", [1]]]}, "where.0", "A list needs 'in'"),
        ({"uri": LOANS, "where": [["a", "in", "DE"]]}, "where.0", "needs a list"),
        ({"uri": LOANS, "where": [["a", "is null", 1]]}, "where.0", "takes no value"),
        ({"uri": LOANS, "where": [[1, "==", 1]]}, "where.0", "name of a column"),
        ({"uri": LOANS, "where": [["a", ">", 1], "b"]}, "where.1", "[column, operator, value]"),
    ],
)
def test_a_bad_source_is_refused_by_its_field(api, source, field, advice):
    specs = {
        "data.train": {"data": {"train": source}},
        "data.evals.test.1": {"data": {"train": LOANS, "evals": {"test": [LOANS, source]}}},
        "data.input": {"kind": "predict", "model": LOANS, "data": {"input": source}},
        "train.data.train": {"kind": "tune", "folds": 2, "train": {"data": {"train": source}}},
    }
    for place, spec in specs.items():
        with pytest.raises(ApiError) as refused:
            api.client.submit(spec)
        (error,) = refused.value.errors
        assert (refused.value.status, error.field) == (422, f"{place}.{field}")
        assert advice in error.message


def test_an_objects_uri_must_be_within_the_data_roots(api):
    with pytest.raises(ApiError, match="outside the data roots"):
        api.client.submit({"data": {"train": [LOANS, {"uri": "s3://other/a", "version": "1"}]}})


def test_trials_and_the_refit_keep_a_sweeps_sources():
    train = [
        {"uri": LOANS, "version": "3", "where": [["a", "in", [1, 2]], ["b", "is null"]]},
        LOANS,
    ]
    data = {"train": train, "evals": {"test": {"uri": LOANS, "sheet": "B"}}, "missing": [-1.0]}
    sweep = TuneSpec(train={"data": data}, space={"max_depth": {"int": [2, 4]}}, folds=2)
    sweep = TuneSpec.model_validate_json(sweep.model_dump_json())

    for spec in (sweep.trial({"max_depth": 3}, fold=2), sweep.refitting({"max_depth": 3}, 10)):
        assert spec.data.model_dump(mode="json", include=set(data)) == data


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("day >= 2024-01-01", ["day", ">=", "2024-01-01"]),
        ("n<-1.5", ["n", "<", -1.5]),
        ("logged in == true", ["logged in", "==", True]),
        ("town != New York", ["town", "!=", "New York"]),
        ("name == O'Brien", ["name", "==", "O'Brien"]),
        ("zip == 01067", ["zip", "==", "01067"]),
        ('zip == "10115"', ["zip", "==", "10115"]),
        ('"a > b" == "x or y"', ["a > b", "==", "x or y"]),
        ('rule in ["a == b", 2]', ["rule", "in", ["a == b", 2]]),
        ("size [m] NOT  IN [1]", ["size [m]", "not in", [1]]),
        ("paid in is not null", ["paid in", "is not null"]),
    ],
)
def test_a_condition_is_parsed(text, condition):
    assert sources.parse_condition(text) == condition


@pytest.mark.parametrize(
    "text",
    [
        *("day", "a = 1", "a <> 1", "a >=", "== 1", "a in DE", "a in [DE]", "a != 'DE'"),
        *("a > 1 and b < 2", "a != x or y", "a is null or b == 1", "a in [1] and b is null"),
    ],
)
def test_a_doubtful_condition_is_refused(text):
    with pytest.raises(typer.BadParameter, match="is not one condition"):
        sources.parse_condition(text)


@pytest.fixture
def run(api, tmp_path, monkeypatch):
    """A function that runs a command up to its submission, in a folder with book.xlsx."""

    def stop(*_, **__):
        raise typer.Exit

    monkeypatch.setattr(following, "follow_submitted", stop)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.xlsx").write_text("rows")
    return lambda *words: CliRunner().invoke(cli.create_app(), [*words, "--url", api.url])


def test_options_become_a_source_object_and_commands_share_an_upload(api, run):
    options = ["--where", "a > 1", "--where", "b is null", "--sheet", "2024", "--missing", "-999"]
    run("train", "book.xlsx", *options, "--valid", "book.xlsx", "--set=data.evals.valid.sheet=B")
    run("predict", f"{LOANS}.ubj", "book.xlsx", *options)
    run("train", LOANS, "--table-version", "12")
    run("train", "book.xlsx")

    plain, table, predict, train = (job.spec["data"] for job in api.client.jobs())
    (dataset,) = api.client.datasets()
    source = {"uri": dataset.uri, "where": [["a", ">", 1], ["b", "is null"]], "sheet": "2024"}
    assert train["train"] == predict["input"] == source
    assert train["missing"] == predict["missing"] == [-999]
    assert train["evals"] == {"valid": {"uri": dataset.uri, "sheet": "B"}}
    assert (table["train"], plain["train"]) == ({"uri": LOANS, "version": "12"}, dataset.uri)


@pytest.mark.parametrize(
    "setting",
    ["data.train=s3://lake/a", "data.train.uri=a", "data.train.sheet=B", "data.missing=[0]"],
)
def test_set_cannot_contradict_an_argument(api, run, setting):
    done = run("train", "book.xlsx", "--sheet", "A", "--missing", "1", "--set", setting)
    assert (done.exit_code, list(api.client.datasets())) == (2, [])
    assert f"{setting.partition('=')[0]} is also given" in done.stderr


@pytest.mark.parametrize("uri", ["gs://lake/a", "abfss://lake@account.dfs.core.windows.net/a"])
def test_a_cloud_uri_is_sent_as_it_is(api, run, monkeypatch, uri):
    calls = []
    monkeypatch.setattr(Client, "_send", lambda _, call: calls.append(call))
    run("train", uri)
    assert [call.json["data"]["train"] for call in calls] == [uri]


def test_a_yaml_spec_takes_bare_dates_and_local_files(api, run, tmp_path):
    text = """
data:
  train:
    uri: book.xlsx
    where: [[day, ">=", 2024-01-01], [at, "<", 2024-01-02T03:04:05+02:00], [land, in, [NO]]]
  evals: {test: {uri: "s3://lake/loans", version: 12}}
"""
    (tmp_path / "job.yaml").write_text(text)
    run("submit", "job.yaml")
    data = next(api.client.jobs()).spec["data"]
    where = [["day", ">=", "2024-01-01"], ["at", "<", "2024-01-02 03:04:05+02:00"]]
    assert data["train"]["where"] == [*where, ["land", "in", ["NO"]]]
    assert data["train"]["uri"] == next(api.client.datasets()).uri
    assert data["evals"] == {"test": {"uri": LOANS, "version": "12"}}

    (tmp_path / "job.yaml").write_text(text.replace('">="', ">="))
    assert "put each operator in quotes" in str(run("submit", "job.yaml").exception)


def test_show_lists_versions_and_rows_left_out(api):
    job = api.client.submit({"data": {"train": LOANS}})
    job.result = TrainResult(
        rounds=1,
        best_round=None,
        stop_reason="completed",
        model={"uri": LOANS, "bytes": 1, "sha256": ""},
        features=[],
        classes=None,
        sources={"train": [{"uri": LOANS, "version": "0"}, {"uri": "s3://a/b", "version": None}]},
        left_out={"train": {"rows": 1200, "uncounted_files": 1}},
        **{name: {} for name in ("metrics", "rows", "files", "importance", "timings", "versions")},
    )
    assert show.summary_of(api.client, job)[1:3] == [
        f"train: version 0 of {LOANS}",
        "train: where left out 1,200 rows, and 1 file that it did not open",
    ]


@pytest.mark.slow
def test_a_sweep_filters_a_frame_by_pandas_own_values(embedded, tmp_path):
    rows = np.arange(240)
    frame = pd.DataFrame({"x": rows, "y": rows / 2, "rate": np.float32([0.1, 0.7] * 120)})
    frame["band"] = pd.cut(rows, [-1, 119, 239])
    frame["month"] = pd.PeriodIndex(["2024-01", "2024-02", "2024-03"] * 80, freq="M")
    first = frame.iloc[0]
    where = [(name, "==", first[name]) for name in ("rate", "band", "month")]
    data = {"train": {"uri": frame, "where": where}, "label": "y", "features": frame.columns[:1]}
    train = {"data": data, "num_boost_round": 2}
    client = embedded.client

    sweep = client.wait(client.submit({"kind": "tune", "train": train, "folds": 2}).id)

    result = client.job(sweep.result.best.job_id).result
    assert (result.rows["train"], result.left_out["train"].rows) == (20, 220)
    assert "train: where left out 220 rows" in show.summary_of(client, sweep)
    assert client.predict(sweep.id, result.sources["train"], tmp_path / "a.csv").result.rows == 240


@pytest.mark.slow
def test_the_commands_train_on_part_of_a_sheet(embedded, tmp_path):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "y": np.arange(60) / 2})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        frame[:5].to_excel(book, sheet_name="Draft", index=False)
        frame.to_excel(book, sheet_name="Final", index=False)

    def run(*words):
        environment = embedded.environment | {"BOOSTYARD_URL": embedded.url}
        done = embedded.run(*words, "--sheet", "Final", cwd=tmp_path, env=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout

    trained = run("train", "book.xlsx", "--label", "y", "--where", "day >= 2024-02-01")
    assert "train: where left out 31 rows" in trained
    scored = run("predict", "model.ubj", "book.xlsx", "--where", "day < 2024-01-03 00:00:00+02:00")
    assert "where left out 58 rows\nSaved 2 rows" in scored
