"""The New job page, from a file to a model and its report."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    MARKUP,
    answering_with,
    assert_no_markup_was_parsed,
    button,
    lose_answer,
    region,
    sign_in,
)
from tests.support.tables import numbers
from tests.support.teams import FIRST_KEY

LABEL = f"left {MARKUP}"


def customers(rows=200):
    frame = numbers(rows, features=5).drop(columns="y")
    frame[LABEL] = frame.pop("label").map({0: MARKUP, 1: "yes"})
    return frame.assign(id=range(rows), day=pd.date_range("2024-01-01", periods=rows))


def choose(page, path):
    page.get_by_label("Drop a file here").set_input_files(path)


def job_on(page, site):
    expect(page.get_by_role("heading", level=1)).not_to_have_text("New job")
    return site.client.job(page.url.rpartition("/")[2])


@pytest.mark.parametrize("site", ["on_plain_http"], indirect=True)
def test_a_dropped_file_becomes_a_model_and_its_report(page, site):
    frame = customers()
    sign_in(page, FIRST_KEY)
    page.get_by_role("link", name="New job").press("Enter")
    dropped = page.evaluate_handle(
        """([text, name]) => {
            const data = new DataTransfer();
            data.items.add(new File([text], name));
            return data;
        }""",
        ["\ufeff" + frame.to_csv(index=False, sep=";", decimal=","), "<b>customers.csv"],
    )
    page.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": dropped})

    expect(region(page, "Data")).to_contain_text("<b>customers.csv has 200 rows and 8 columns.")
    expect(region(page, "Columns").locator(".name")).to_have_text(list(frame))
    page.get_by_role("combobox", name="Column to predict").select_option(LABEL)
    page.get_by_label("Time column").select_option("day")
    page.get_by_label("Learn from id").press("Space")
    expect(page.get_by_label("Learn from day")).to_be_disabled()
    assert_no_markup_was_parsed(page)
    button(page, "Start training").press("Enter")

    expect(region(page, "Report")).to_contain_text("Measured on 40 test rows")
    job = job_on(page, site)
    trainer = site.client.job(job.result.best.job_id).result
    assert [feature.name for feature in trainer.features] == [f"x{n}" for n in range(5)]
    assert trainer.rows == {"train": 160}
    assert trainer.periods["train"].to.startswith(str(frame["day"][159].date()))
    page.reload()
    page.get_by_role("link", name="Read the report").press("Enter")

    report = page.frame_locator("iframe").locator("main")
    for text in (job.result.model.sha256, LABEL, "in its set test"):
        expect(report).to_contain_text(text)
    assert_no_markup_was_parsed(page)
    (evaluation,) = site.client.jobs(labels={"evaluation-of": job.id})
    assert not {each.code for each in evaluation.warnings} & {"eval_in_train", "optimistic_score"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.xlsx", "a.jsonl"])
def test_each_format_offers_its_columns(page, tmp_path, name):
    frame, path = customers(20), tmp_path / name
    if name == "a.jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        writers = {".parquet": frame.to_parquet, ".gz": frame.to_csv, ".xlsx": frame.to_excel}
        writers[path.suffix](path, index=False)
    page.goto("/#/new")

    choose(page, path)

    expect(region(page, "Columns").locator(".name")).to_have_text(list(frame))
    expect(page.get_by_label("Time column").locator("option").last).to_have_text("day (dates)")


@pytest.mark.slow
def test_a_file_is_read_again_with_other_settings_which_training_keeps(page, embedded, tmp_path):
    frame = customers(100).rename(columns={"x0": "Größe"})
    frame.to_csv(tmp_path / "old.csv", index=False, encoding="cp1252")
    page.goto("/#/new")
    choose(page, tmp_path / "old.csv")
    expect(region(page, "Data")).to_contain_text("wrong_encoding")

    page.get_by_label("Text encoding").fill("cp1252")
    page.keyboard.press("Enter")
    page.get_by_role("combobox", name="Column to predict").select_option("Größe")
    page.get_by_label("Name (optional)").fill("sizes")
    page.get_by_role("radio", name="Best").check()
    button(page, "Start training").click()

    job = job_on(page, embedded)
    embedded.http.post(f"/v1/jobs/{job.id}/cancel")
    assert (job.name, job.spec["preset"]) == ("sizes", "best")
    assert job.spec["train"]["data"]["csv"]["encoding"] == "cp1252"
    page.go_back()
    expect(page.get_by_role("combobox", name="Column to predict")).to_have_value("Größe")
    expect(page.get_by_role("radio", name="Best")).to_be_checked()


@pytest.mark.slow
def test_starting_again_after_a_lost_answer_makes_one_job(page, embedded, tmp_path):
    customers(50).to_csv(tmp_path / "once.csv", index=False)
    page.goto("/#/new")
    choose(page, tmp_path / "once.csv")
    page.get_by_role("combobox", name="Column to predict").select_option("x0")

    with answering_with(page, "**/v1/jobs", lose_answer):
        button(page, "Start training").click()
        expect(page.get_by_text("The service does not answer.")).to_be_in_viewport()
    button(page, "Start training").click()

    job = job_on(page, embedded)
    embedded.http.post(f"/v1/jobs/{job.id}/cancel")
    found = embedded.client.jobs(search="from once.csv", kind="tune")
    assert [each.id for each in found] == [job.id]


@pytest.mark.slow
@pytest.mark.parametrize("site", ["closed"], indirect=True)
def test_a_file_that_cannot_be_used_is_explained(page, tmp_path):
    sign_in(page, FIRST_KEY, "/#/new")
    for content, complaint in [
        (b"", "is empty"),
        (b"a,b\n" * 600_000, "over the limit of 2.0 MiB"),
        (b"\x80\x04pickled", "a pickle"),
    ]:
        (tmp_path / "bad.csv").write_bytes(content)
        choose(page, tmp_path / "bad.csv")
        expect(region(page, "Data")).to_contain_text(complaint)


@pytest.mark.slow
def test_whole_numbers_can_be_declared_classes(page, embedded, tmp_path):
    frame = numbers(90, features=5).drop(columns="y").assign(grade=[3, 5, 7] * 30)
    frame.to_csv(tmp_path / "grades.csv", index=False)
    page.goto("/#/new")
    choose(page, tmp_path / "grades.csv")
    label = page.get_by_role("combobox", name="Column to predict")
    are_classes = page.get_by_label("These numbers stand for classes")

    label.select_option("label")
    expect(are_classes).to_be_hidden()
    label.select_option("grade")
    are_classes.check()
    button(page, "Start training").click()

    expect(region(page, "Model").locator(".chip")).to_have_text(["3", "5", "7"])
    expect(region(page, "Report")).to_contain_text("Measured on 18 test rows")
