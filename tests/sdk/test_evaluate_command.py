"""`boostyard evaluate`, and the other commands on an evaluate job."""

import json
import re

import pytest
from typer.testing import CliRunner

from boostyard.cli import create_app
from boostyard.errors import BoostyardError
from tests.support.tables import mixed

ESCAPE = "\x1b[2J"


def table(rows, seed):
    frame = mixed(rows, seed).drop(columns="y")
    return frame.assign(region=frame["region"] + ESCAPE)


@pytest.fixture(scope="module")
def models(embedded):
    """A good model's job, and that of a model with one split."""
    data = {"train": table(1000, 0), "label": "label", "validation_fraction": 0.3}
    stump = {"num_boost_round": 1, "params": {"max_depth": 1}}
    return [
        embedded.train({"data": data, "resources": {"ranks": 1}, **settings})
        for settings in ({"num_boost_round": 30}, stump)
    ]


@pytest.fixture
def run(embedded, tmp_path, monkeypatch):
    """A function that runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(
        create_app(), [*arguments, "--url", embedded.url], catch_exceptions=False
    )


def test_held_out_rows_are_evaluated_and_then_shown_and_downloaded(run, embedded, models, tmp_path):
    good, stump = models
    printed = run("evaluate", good.id, "--compare-to", stump.id, "--slice", "region").stdout

    job = next(embedded.client.jobs(kind="evaluate"))
    report = embedded.client.report(job.id)
    auc, worst = report.metrics["auc"], report.slices["region"][0]
    assert f"on {good.result.rows['valid']} rows of the held-out set valid" in printed
    assert re.search(rf"auc +{auc.value:.4f} +{auc.low:.4f} to \S+ +0.5000 +better\n", printed)
    assert re.search(r"\nlogloss +-0\.\d+ +-0\.\d+ to -0\.\d+ +better\n", printed)
    assert re.search(rf"The worst 3 of 7 slices by region:\nVALUE.*\n.* {worst.rows} ", printed)
    assert r"\x1b[2J" in printed
    assert ESCAPE not in printed

    assert printed.removesuffix("Saved the report to report.html\n") in run("show", job.id).stdout
    page = (tmp_path / "report.html").read_bytes()
    assert page.startswith(b"<!doctype html>")
    (tmp_path / "report.html").unlink()
    assert run("download", job.id).stdout == "Saved report.html\n"
    assert (tmp_path / "report.html").read_bytes() == page


def test_files_are_uploaded_and_options_reach_the_report(run, embedded, models, tmp_path):
    frame = table(300, 5).rename(columns={"label": "truth"}).assign(w=2)
    frame.to_csv(tmp_path / "new.csv", index=False)
    for job, name in zip(models, ("good.ubj", "stump.ubj"), strict=True):
        embedded.client.download_model(job.id, name)
    options = "--compare-to stump.ubj --label truth --weight w --threshold 0.3 -o r.json --json"

    done = run("evaluate", "good.ubj", "new.csv", "--where", "x1 > 0", *options.split())

    report = json.loads((tmp_path / "r.json").read_text())
    assert report["job_id"] == json.loads(done.stdout)["id"]
    assert (report["label"], report["weight"], report["threshold"]) == (["truth"], "w", 0.3)
    assert report["rows"] == (frame["x1"] > 0).sum()
    assert report["comparison"]["auc"]["low"] > 0


@pytest.mark.parametrize(
    "option",
    [
        *("--label=y", "--weight=w", "--unweighted", "--missing=0"),
        *("--where=x>1", "--sheet=a", "--table-version=0"),
    ],
)
def test_an_option_on_data_is_refused_without_data(run, option):
    done = run("evaluate", "job_0", option)

    assert done.exit_code == 2
    assert f"{option.partition('=')[0]}: It needs DATA." in done.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["model.ubj"], "no held-out rows, so give DATA"),
        (["model.ubj", "new.csv", "--threshold", "2"], "--threshold: .* less than 1"),
        (["model.ubj", "new.csv", "-o", "report.pdf"], "saved as .html or .json"),
    ],
)
def test_a_mistake_is_named_by_its_flag_before_any_upload(run, arguments, advice):
    with pytest.raises(BoostyardError, match=advice):
        run("evaluate", *arguments)


@pytest.mark.slow
def test_a_comparison_names_a_model_file_as_it_was_typed(run, embedded, models):
    good, stump = models
    embedded.client.download_model(stump.id, "stump.ubj")
    printed = run("evaluate", good.id, "--compare-to", "stump.ubj").stdout
    assert "This model minus stump.ubj:" in printed
