"""A model records how its training CSV was parsed, so later files are parsed the same way."""

import numpy as np
import pandas as pd
import pytest

from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import (
    booster_of,
    output_of,
    predict_spec,
    predictions_from,
    put_frame,
    spec_for,
)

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
HAS_AMBIGUOUS_DATE = DAYS.day <= 12
"""The rows whose dates could be read either day first or month first."""


@pytest.fixture(scope="module")
def model(embedded):
    csv = {"null_values": ["-999"], "decimal": ","}
    return embedded.train(
        spec_for(put_frame(embedded, AS_SAVED, "csv"), "y", data={"csv": csv, "exclude": []})
    )


def test_null_values_the_decimal_mark_and_the_date_order_carry_over(embedded, model):
    new = AS_SAVED[HAS_AMBIGUOUS_DATE].assign(
        id=-999, version=["1.10", "1.1"] * (HAS_AMBIGUOUS_DATE.sum() // 2)
    )
    typed = embedded.train(predict_spec(model, put_frame(embedded, CLEAN[HAS_AMBIGUOUS_DATE])))

    output = predictions_from(
        embedded, model, put_frame(embedded, new, "csv"), data={"keep": ["id", "version"]}
    )

    assert output.prediction.equals(output_of(embedded, typed).prediction)
    assert (set(output.id), set(output.version)) == ({-999}, {"1.10", "1.1"})
    assert "'-999'" in warnings_of(typed)["null_values_not_applied"]


def test_a_file_with_unambiguous_formats_overrides_those_of_the_model(embedded, model):
    own = CLEAN.assign(day=DAYS.strftime("%m/%d/%Y"))

    output = predictions_from(embedded, model, put_frame(embedded, own, "csv"))

    assert output.equals(predictions_from(embedded, model, put_frame(embedded, CLEAN)))


def test_the_decimal_mark_does_not_carry_over_to_another_separator(embedded, model):
    failed = failure_of(
        embedded, predict_spec(model, put_frame(embedded, AS_SAVED, "csv", sep=";"))
    )

    assert failed.error.code == "ambiguous_number"


def test_continued_training_uses_and_keeps_the_models_csv_options(embedded, model):
    def continued(uri):
        spec = spec_for(uri, "y", rounds=15, data={"exclude": []}, init_model=model.id)
        return booster_of(embedded, embedded.train(spec))

    from_csv = continued(put_frame(embedded, AS_SAVED[HAS_AMBIGUOUS_DATE], "csv"))
    from_parquet = continued(put_frame(embedded, CLEAN.assign(y=AS_SAVED.y)[HAS_AMBIGUOUS_DATE]))

    assert from_csv.get_dump() == from_parquet.get_dump()
    assert '"null_values": ["-999"]' in from_csv.attr("boostyard")


def test_all_absent_features_are_named_at_once(embedded, model):
    failed = failure_of(embedded, predict_spec(model, put_frame(embedded, CLEAN[["age", "y"]])))

    assert "no column 'price', 'day'. Every file" in failed.error.message


def test_dates_stored_as_text_fail_with_advice_on_converting_them(embedded, model):
    failed = failure_of(
        embedded, predict_spec(model, put_frame(embedded, CLEAN.astype({"day": str})))
    )

    assert "pandas.to_datetime" in failed.error.message
