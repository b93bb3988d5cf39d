"""A model remembers how its CSV was read, so that the next day's file is read alike."""

import numpy as np
import pandas as pd
import pytest

from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import booster_of, output_of, predict_spec, put, scored, spec_for

DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) % 300, "D")
CLEAN = pd.DataFrame(
    {
        "age": np.where(np.arange(600) % 4, np.arange(600) % 70, np.nan),
        "price": 1001.0 + np.arange(600) * 7,
        "day": DAYS,
    }
).assign(y=lambda rows: rows.age.fillna(200) + rows.price / 50 + rows.day.dt.month * 9)
AS_SAVED = CLEAN.assign(
    age=CLEAN.age.fillna(-999).astype(int),
    price=[f"{each:,.0f}".replace(",", ".") for each in CLEAN.price],
    day=DAYS.strftime("%d/%m/%Y"),
    y=CLEAN.y.round().astype(int),
)
UNTELLING = DAYS.day <= 12


@pytest.fixture(scope="module")
def model(embedded):
    csv = {"null_values": ["-999"], "decimal": ","}
    return embedded.train(
        spec_for(put(embedded, AS_SAVED, "csv"), "y", data={"csv": csv, "exclude": []})
    )


def test_missing_words_the_decimal_mark_and_the_date_order_carry_over(embedded, model):
    new = AS_SAVED[UNTELLING].assign(id=-999, version=["1.10", "1.1"] * (UNTELLING.sum() // 2))
    typed = embedded.train(predict_spec(model, put(embedded, CLEAN[UNTELLING])))

    output = scored(embedded, model, put(embedded, new, "csv"), data={"keep": ["id", "version"]})

    assert output.prediction.equals(output_of(embedded, typed).prediction)
    assert (set(output.id), set(output.version)) == ({-999}, {"1.10", "1.1"})
    assert "'-999'" in warnings_of(typed)["null_values_not_applied"]


def test_a_file_that_shows_its_own_spellings_is_read_by_them(embedded, model):
    own = CLEAN.assign(day=DAYS.strftime("%m/%d/%Y"))

    output = scored(embedded, model, put(embedded, own, "csv"))

    assert output.equals(scored(embedded, model, put(embedded, CLEAN)))


def test_the_decimal_mark_does_not_carry_over_to_another_separator(embedded, model):
    failed = failure_of(embedded, predict_spec(model, put(embedded, AS_SAVED, "csv", sep=";")))

    assert failed.error.code == "ambiguous_number"


def test_a_continued_model_reads_alike_and_remembers(embedded, model):
    def continued(uri):
        spec = spec_for(uri, "y", rounds=15, data={"exclude": []}, init_model=model.id)
        return booster_of(embedded, embedded.train(spec))

    from_csv = continued(put(embedded, AS_SAVED[UNTELLING], "csv"))
    from_parquet = continued(put(embedded, CLEAN.assign(y=AS_SAVED.y)[UNTELLING]))

    assert from_csv.get_dump() == from_parquet.get_dump()
    assert '"null_values": ["-999"]' in from_csv.attr("boostyard")


def test_all_absent_features_are_named_at_once(embedded, model):
    failed = failure_of(embedded, predict_spec(model, put(embedded, CLEAN[["age", "y"]])))

    assert "no column 'price', 'day'. Every file" in failed.error.message


def test_dates_left_as_text_get_the_remedy(embedded, model):
    failed = failure_of(embedded, predict_spec(model, put(embedded, CLEAN.astype({"day": str}))))

    assert "pandas.to_datetime" in failed.error.message
